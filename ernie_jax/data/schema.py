"""The schema of a batch, which is all that the model and the trainer know about objectives."""

import math
from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple

from jaxtyping import Bool, Float, Int

Level = Literal["vocabulary", "token", "sentence"]
HeadLevel = Level | Literal["replaced"]
DETECTOR: Final = "replaced"

UNSCORED = -1
MIN_SEQ_LEN = 16


@dataclass(frozen=True)
class Head:
    """The specification of an output head. `model/heads/` has the module for each level.

    A `vocabulary` head predicts the token at a few positions, a `token` head a class at every
    position, and a `sentence` head one class for each example. A `DETECTOR` has a generator
    predict tokens as a vocabulary head does, then classifies each token as original or replaced.
    """

    name: str
    level: HeadLevel
    classes: int
    weight: float = 1.0
    share: float = 1.0  # The largest share of a row's positions that a vocabulary head scores.
    parts: int = 0  # How many parts a sentence head compares. With 0 it reads only the pooler.
    candidates: int = 0  # The size of a vocabulary head's sampled softmax, or 0 for a full one.

    @property
    def has_generator(self) -> bool:
        return self.level == DETECTOR

    @property
    def predicts_tokens(self) -> bool:
        return self.level == "vocabulary" or self.has_generator

    @property
    def output_bias(self) -> str:
        """The parameter name of the head's bias over the vocabulary, if it predicts tokens."""
        return f"heads.{self.name}{'.generator.pieces' * self.has_generator}.bias"

    def slots(self, row_length: int) -> int:
        """Returns the maximum number of labels in a row."""
        if self.level == "sentence":
            return example_slots(row_length)
        return min(row_length, 4 * math.ceil(self.share * row_length / 4))


def example_slots(row_length: int) -> int:
    """Returns the maximum number of examples in a row."""
    return 4 * max(1, row_length // 32)


class Targets(NamedTuple):
    positions: Int[Any, "rows slots"] | None  # None when every position has a slot.
    labels: Int[Any, "rows slots"]
    draws: Float[Any, "rows slots"] | None = None  # Uniform in [0, 1), for a head that samples.


class Batch(NamedTuple):
    """Packed rows. Each batch has targets for every head, so all tasks share one compiled step."""

    tokens: Int[Any, "rows length"]
    positions: Int[Any, "rows length"]  # Within the example.
    sentence_ids: Int[Any, "rows length"]
    segments: Int[Any, "rows length"]  # 1, 2, ... for the row's examples, then 0 for padding.
    task: Int[Any, " rows"]
    row: Int[Any, " rows"]  # The row's index in the global batch, which keys its dropout.
    targets: dict[str, Targets]

    @property
    def real(self) -> Bool[Any, "rows length"]:
        """The mask of the positions that are not padding."""
        return self.segments > 0

    @property
    def attended(self) -> Float[Any, ""]:
        """The number of (query, key) token pairs that lie within one example."""
        return (self.real * (2.0 * self.positions + 1)).sum()
