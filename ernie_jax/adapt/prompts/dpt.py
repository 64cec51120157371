"""DPT: the class names follow the text, and the right one is the one that seems original."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from optax.losses import sigmoid_binary_cross_entropy
from scipy.special import expit

from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.kinds.classification import Classification
from ernie_jax.adapt.kinds.kind import Example, MethodContext
from ernie_jax.adapt.prompts.names import names_of, token_ids_of
from ernie_jax.adapt.prompts.virtual_tokens import VIRTUAL_TOKENS, VirtualTokenModel, virtual_ids
from ernie_jax.adapt.windows import Window, WindowTokenizer
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.data.schema import DETECTOR, UNSCORED, Batch, Head
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.dropout import dropout_rng
from ernie_jax.model.heads.replaced_token import Detector
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.layers import weight
from ernie_jax.model.model import Model
from ernie_jax.model.parameters import Parameters


class _DptModel(VirtualTokenModel):
    def __init__(self, config: EncoderConfig, rows: int, classes: int) -> None:
        super().__init__(config, [], rows)
        self.heads[HEAD], self.class_bias = Detector(config), weight(classes)


@dataclass(frozen=True)
class DptClassification(Classification):
    """Reads `[CLS] text [SEP] cue: _ name, name, [SEP]`, where the names are virtual tokens."""

    method = "dpt"
    builds_on = DETECTOR
    option_names = "names", "cue"
    names: Sequence[str]
    cue: Sequence[int]
    pieces: Sequence[Sequence[int]]  # The token ids of each name and its comma.

    @classmethod
    def from_context(cls, context: MethodContext) -> Self:
        plain, options, vocabulary = context.plain, context.options, context.tokenizer.vocabulary
        names = names_of(plain.outputs, options.names)
        token_ids_of(names, vocabulary)
        cue = vocabulary.encode(f"{options.cue or 'label'}: _")
        return cls(plain.outputs, names, cue, [vocabulary.encode(f"{name},") for name in names])

    def model(self, config: EncoderConfig, heads: Sequence[Head]) -> Model:
        return _DptModel(config, sum(map(len, self.pieces)), len(self.labels))

    def new_weights(self, table: np.ndarray, vocabulary: Vocabulary, seed: int) -> Parameters:
        return {VIRTUAL_TOKENS: table[np.concatenate(self.pieces)]}

    def tokenize(self, examples: Sequence[Example], tokenizer: WindowTokenizer) -> list[Window]:
        names = virtual_ids(sum(map(len, self.pieces)))
        suffix, windows = [*self.cue, *names, tokenizer.vocabulary.special["sep"]], []
        shorter = tokenizer.reserve(len(suffix), "the cue and the class names")
        for window in shorter.truncate([example.texts for example in examples]):
            tokens = window.tokens + suffix
            head_position = len(window.tokens) + len(self.cue)
            windows.append(
                window._replace(
                    tokens=tokens, first_length=len(tokens), head_position=head_position
                )
            )
        return windows

    def logits(
        self, model: Model, batch: Batch, backend: Backend, key: Array | None = None
    ) -> Array:
        """Returns, for each name, the logit that its first token is original."""
        assert isinstance(model, _DptModel)
        starts = batch.targets[HEAD].positions
        assert starts is not None
        firsts = starts[..., None] + np.cumsum([0, *map(len, self.pieces[:-1])])
        states = model.encode(
            batch, backend, dropout_rng(batch, key), firsts.reshape(len(firsts), -1)
        )
        replaced: Array = model.heads[HEAD](states.astype(jnp.float32)).reshape(firsts.shape)
        return -(replaced + model.class_bias[...])

    def loss(self, logits: Array, batch: Batch) -> Array:
        labels = batch.targets[HEAD].labels[..., None]
        losses = sigmoid_binary_cross_entropy(logits, labels == jnp.arange(logits.shape[-1]))
        return jnp.where(labels != UNSCORED, losses, 0).mean(-1).sum()

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Scores each name independently, so the probabilities need not sum to 1."""
        return np.asarray(expit(logits.astype(float)))
