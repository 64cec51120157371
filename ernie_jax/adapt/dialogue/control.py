"""Generating the next turn for a batch of dialogue histories, by each control method."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.config import Control, Decoding
from ernie_jax.adapt.dialogue import guide
from ernie_jax.adapt.dialogue.index import Index
from ernie_jax.adapt.dialogue.logs import Dialogue, source_of
from ernie_jax.adapt.dialogue.words import unsaid
from ernie_jax.adapt.generation import prefix
from ernie_jax.adapt.generation.batch_decoder import BatchDecoder
from ernie_jax.adapt.generation.cache import Texts, read_source
from ernie_jax.adapt.generation.decoding import Decoded, decode
from ernie_jax.adapt.inference import Engine, Inference
from ernie_jax.adapt.kinds.generation import Generation
from ernie_jax.adapt.kinds.kind import Example
from ernie_jax.adapt.windows import Window, WindowTokenizer
from ernie_jax.corpus.hashing import key_of
from ernie_jax.data.schema import Batch
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.model import Model
from ernie_jax.model.parameters import Parameters

METHODS = ("plain", "words-first", "retrieval", "guided")
_PLAIN = Decoding(top_p=0.5, no_repeat=4)
_GUIDED_TOP_P = 0.9


class DialogueModel:
    """A generation model that can take the role of either speaker."""

    def __init__(
        self,
        kind: Generation,
        engine: Engine,
        weights: Parameters,
        tokenizer: WindowTokenizer,
        control: Control,
    ) -> None:
        self.control, self._kind, self._engine = control, kind, engine
        self._weights, self._tokenizer = weights, tokenizer
        self._keys, self._plain = Inference(_first_states, False, engine), self._decoder(_PLAIN)

    def keys(self, histories: Sequence[Dialogue], speaker: str) -> np.ndarray:
        """Returns retrieval keys: the hidden states that would predict the next turn's start."""
        return np.asarray(self._keys(self._weights, self._windows(histories, speaker)))

    def speak(self, histories: Sequence[Dialogue], speaker: str) -> list[str]:
        return [texts[0] for texts in self._generate(self._plain, histories, speaker, None)]

    def reply(
        self,
        method: str,
        index: Index,
        histories: Sequence[Dialogue],
        words: Sequence[Sequence[str]],
    ) -> list[str]:
        """Returns the controlled speaker's replies. `words` lists each history's unsaid words."""
        if method == "plain":
            return self.speak(histories, index.speaker)
        if method == "words-first":
            return list(map(" ".join, words))
        pairs = zip(self.keys(histories, index.speaker), words, strict=True)
        replies = [index.reply(key, wanted, self.control.neighbours) for key, wanted in pairs]
        if method == "retrieval":
            return replies
        guides = guide.Guides.of(replies, self._tokenizer, self._kind.longest, self.control.window)
        samples = self._generate(self._guided, histories, index.speaker, guides)
        return [
            min(texts, key=lambda text: len(unsaid(wanted, text)))
            for texts, wanted in zip(samples, words, strict=True)
        ]

    @cached_property
    def _guided(self) -> BatchDecoder:
        texts, control = guide.spellings(self._tokenizer.vocabulary), self.control
        rows, stems = self._engine.run.encoder.padded_vocab_size, guide.stem_ids(texts)
        loaded = guide.read_vectors(control.vectors, texts, rows) if control.vectors else None

        def steering(model: Model, guides: guide.Guides) -> guide.GuidedSteering:
            # Without centring, all of a model's embeddings have a high cosine similarity.
            centred = model.encoder.tokens[...] - model.encoder.tokens[...][: len(texts)].mean(0)
            vectors = centred if loaded is None else jnp.asarray(loaded)
            return guide.GuidedSteering(guides, vectors, stems, control.strength)

        return self._decoder(Decoding(control.samples, top_p=_GUIDED_TOP_P), steering)

    def _decoder(self, config: Decoding, steering: Any = None) -> BatchDecoder:
        kind = self._kind

        def generate(model: Model, batch: tuple[Texts, Any], backend: Backend) -> Decoded:
            sources, (keys, guides) = batch
            cache = read_source(model, sources, backend)[0]
            steer = steering and steering(model, guides)
            return decode(
                model, cache, backend, kind.special_ids, config, kind.longest, keys, steer
            )

        return BatchDecoder(generate, config.width, self._engine)

    def _generate(
        self, decoder: BatchDecoder, histories: Sequence[Dialogue], speaker: str, guides: Any
    ) -> list[list[str]]:
        """Returns each history's samples, sorted by mean log-probability per token, best first."""
        sources = list(map(prefix.source_of, self._windows(histories, speaker)))
        keys = np.array([key_of(self._engine.run.seed, *h) % 2**32 for h in histories], np.uint32)
        return [
            [
                self._kind.text_of(
                    Texts(decoded.texts.tokens[n], decoded.texts.lengths[n]), self._tokenizer
                )
                for n in np.argsort(-decoded.scores(1), kind="stable")
            ]
            for decoded in decoder(self._weights, sources, (keys, guides))
        ]

    def _windows(self, histories: Sequence[Dialogue], speaker: str) -> list[Window]:
        examples = [Example("", (source_of(history, speaker),)) for history in histories]
        return self._kind.windows(examples, self._tokenizer)


def _first_states(model: Model, batch: Batch, backend: Backend) -> Array:
    only = batch.targets[HEAD].positions
    return prefix.encode(model, batch, backend, only=only).astype(jnp.float32)
