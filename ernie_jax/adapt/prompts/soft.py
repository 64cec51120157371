"""Prompt tuning: a few vectors steer a frozen masked LM towards each label's word."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.kinds.classification import Classification
from ernie_jax.adapt.kinds.kind import Example, MethodContext
from ernie_jax.adapt.prompts.names import names_of, token_ids_of
from ernie_jax.adapt.prompts.virtual_tokens import VIRTUAL_TOKENS, VirtualTokenModel, virtual_ids
from ernie_jax.adapt.windows import Window, WindowTokenizer
from ernie_jax.corpus.hashing import key_of, permutation
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.data.schema import Batch, Head
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.model import Model
from ernie_jax.model.parameters import Parameters

_LEARNING_RATE = 0.003


@dataclass(frozen=True)
class Prompted(Classification):
    """Reads `[CLS] prompt text [MASK] [SEP]`. A label's logit is the mean over its tokens."""

    method = "prompt"
    builds_on = "vocabulary"
    option_names = "names", "prompt"
    names: Sequence[str]
    pieces: Sequence[Sequence[int]]
    length: int

    @classmethod
    def from_context(cls, context: MethodContext) -> Self:
        plain, options, vocabulary = context.plain, context.options, context.tokenizer.vocabulary
        names = names_of(plain.outputs, options.names)
        length = context.methods.prompt.length if options.prompt is None else len(options.prompt)
        return cls(plain.outputs, names, token_ids_of(names, vocabulary), length)

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return {"LEARNING_RATE": _LEARNING_RATE}

    def model(self, config: EncoderConfig, heads: Sequence[Head]) -> Model:
        return VirtualTokenModel(config, heads, self.length)

    def trains(self, name: str) -> bool:
        return name == VIRTUAL_TOKENS

    def new_weights(self, table: np.ndarray, vocabulary: Vocabulary, seed: int) -> Parameters:
        # BERT's [unused] tokens never occurred in pre-training.
        known = [id for id in vocabulary.ordinary if "[unused" not in vocabulary.pieces[id]]
        order = permutation(key_of(seed, "prompt"), len(known))
        return {VIRTUAL_TOKENS: table[np.array(known)[np.resize(order, self.length)]]}

    def tokenize(self, examples: Sequence[Example], tokenizer: WindowTokenizer) -> list[Window]:
        prompt, mask, windows = virtual_ids(self.length), tokenizer.vocabulary.special["mask"], []
        shorter = tokenizer.reserve(self.length + 1, "the prompt")
        for window in shorter.truncate([example.texts for example in examples]):
            first, *text, end = window.tokens
            tokens = [first, *prompt, *text, mask, end]
            is_pair = window.first_length < len(window.tokens)
            split = window.first_length + self.length if is_pair else len(tokens)
            windows.append(
                window._replace(tokens=tokens, first_length=split, head_position=len(tokens) - 2)
            )
        return windows

    def logits(
        self, model: Model, batch: Batch, backend: Backend, key: Array | None = None
    ) -> Array:
        """Returns the labels' logits. Dropout is off, since the model is frozen."""
        states = model.encode(batch, backend, only=batch.targets[HEAD].positions)
        table, ids = model.encoder.tokens[...], np.concatenate(self.pieces)
        token_logits = model.heads[HEAD](states.astype(jnp.float32), table, ids)
        ends = np.cumsum([len(pieces) for pieces in self.pieces])
        return jnp.stack([word.mean(-1) for word in jnp.split(token_logits, ends[:-1], -1)], -1)
