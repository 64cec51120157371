"""DPT: the class names follow the text, and the right one is the one that seems original."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from optax.losses import sigmoid_binary_cross_entropy
from scipy.special import expit

from ernie_jax.adapt.kinds.classification import Classification
from ernie_jax.adapt.kinds.kind import Example, Given
from ernie_jax.adapt.packing import HEAD
from ernie_jax.adapt.prompts.names import names_of, pieces_of
from ernie_jax.adapt.prompts.spare import SPARE, SpareModel, spare_ids
from ernie_jax.adapt.windows import Cutter, Window
from ernie_jax.corpus.vocabulary import Vocabulary
from ernie_jax.data.schema import UNSCORED, Batch, Head
from ernie_jax.model.backend import Backend
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.dropout import noise_for
from ernie_jax.model.heads import Detector, Model
from ernie_jax.model.layers import weight
from ernie_jax.model.parameters import Parameters


class _Judge(SpareModel):
    def __init__(self, config: EncoderConfig, rows: int, classes: int) -> None:
        super().__init__(config, [], rows)
        self.heads[HEAD], self.class_bias = Detector(config), weight(classes)


@dataclass(frozen=True)
class DptClassification(Classification):
    """`[CLS] text [SEP] cue: _ name, name, [SEP]`, with a spare row for each piece of a name."""

    method = "dpt"
    builds_on = "replaced"
    takes = "names", "cue"
    names: Sequence[str]
    cue: Sequence[int]
    pieces: Sequence[Sequence[int]]  # Of each name, with its comma.

    @classmethod
    def upon(cls, given: Given) -> Self:
        plain, wishes, vocabulary = given.plain, given.wishes, given.cutter.vocabulary
        names = names_of(plain.outputs, wishes.names)
        pieces_of(names, vocabulary)
        cue = vocabulary.encode(f"{wishes.cue or 'label'}: _")
        return cls(plain.outputs, names, cue, [vocabulary.encode(f"{name},") for name in names])

    def model(self, config: EncoderConfig, heads: Sequence[Head]) -> Model:
        return _Judge(config, sum(map(len, self.pieces)), len(self.labels))

    def new_weights(self, table: np.ndarray, vocabulary: Vocabulary, seed: int) -> Parameters:
        return {SPARE: table[np.concatenate(self.pieces)]}

    def cut(self, examples: Sequence[Example], cutter: Cutter) -> list[Window]:
        names = spare_ids(sum(map(len, self.pieces)))
        ending, windows = [*self.cue, *names, cutter.vocabulary.special["sep"]], []
        shorter = cutter.leaving(len(ending), "the cue and the class names")
        for window in shorter.truncating([example.texts for example in examples]):
            tokens = window.tokens + ending
            reads = len(window.tokens) + len(self.cue)
            windows.append(window._replace(tokens=tokens, first_length=len(tokens), reads=reads))
        return windows

    def logits(
        self, model: Model, batch: Batch, backend: Backend, key: Array | None = None
    ) -> Array:
        """How original each name's first piece seems."""
        assert isinstance(model, _Judge)
        starts = batch.targets[HEAD].positions
        assert starts is not None
        firsts = starts[..., None] + np.cumsum([0, *map(len, self.pieces[:-1])])
        states = model.encode(
            batch, backend, noise_for(batch, key), firsts.reshape(len(firsts), -1)
        )
        replaced: Array = model.heads[HEAD](states.astype(jnp.float32)).reshape(firsts.shape)
        return -(replaced + model.class_bias[...])

    def loss(self, logits: Array, batch: Batch) -> Array:
        labels = batch.targets[HEAD].labels[..., None]
        errors = sigmoid_binary_cross_entropy(logits, labels == jnp.arange(logits.shape[-1]))
        return jnp.where(labels != UNSCORED, errors, 0).mean(-1).sum()

    def chances(self, logits: np.ndarray) -> np.ndarray:
        """Each name is judged alone, so they need not add up to 1."""
        return np.asarray(expit(logits.astype(float)))
