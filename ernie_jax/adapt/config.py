"""The settings of the adaptation methods. Nothing here imports JAX."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ernie_jax.errors import require, require_at_least

_MAX_BEAMS = 128


@dataclass(frozen=True)
class Dpt:
    """The settings of DPT for question answering."""

    threshold: float = 0.6  # The probability above which a token is part of an answer.
    answer_is_replaced: bool = True  # If False, answers are the tokens that seem original.

    def __post_init__(self) -> None:
        require(0 < self.threshold < 1, "Dpt.threshold must be between 0 and 1.")


@dataclass(frozen=True)
class Prompt:
    length: int = 20

    def __post_init__(self) -> None:
        require_at_least(1, {"Prompt.length": self.length})


@dataclass(frozen=True)
class MetaPrompt:
    inner_rate: float = 0.01  # At 0.08, BERT's meta-gradient has hundredfold spikes.
    examples: int = 4  # The size of a task's support set, and of its query set, in each step.

    def __post_init__(self) -> None:
        require(self.inner_rate >= 0, "MetaPrompt.inner_rate cannot be negative.")
        require_at_least(1, {"MetaPrompt.examples": self.examples})


@dataclass(frozen=True)
class Decoding:
    beams: int | None = None  # None means 4, or 1 when sampling. One beam is greedy search.
    groups: int = 1  # The number of beam groups in diverse beam search.
    diversity: float = 1.0  # The penalty on a token for each earlier group that chose it.
    top_p: float | None = None  # If set, each beam is a nucleus sample with this probability mass.
    length_penalty: float = 1.0  # Hypotheses are ranked by log-probability / length ** this.
    no_repeat: int = 0  # No n-gram of this size occurs twice.
    longest: int | None = None  # In tokens; at most, and by default, the longest training target.
    similarity: float | None = None  # The similarity's weight in CoNT's re-ranking; None means 0.5.

    def __post_init__(self) -> None:
        require(1 <= self.width <= _MAX_BEAMS, f"Decoding.beams is from 1 to {_MAX_BEAMS}.")
        require(self.top_p is None or 0 < self.top_p <= 1, "Decoding.top_p is above 0, at most 1.")
        require(self.top_p is None or self.groups == 1, "Decoding.groups is not for sampling.")
        require(
            self.groups > 0 and not self.width % self.groups,
            f"Decoding.groups must divide the {self.width} beam(s); got {self.groups}.",
        )
        require(
            self.no_repeat >= 0 and self.diversity >= 0,
            "Decoding's no_repeat and diversity cannot be negative.",
        )
        require_at_least(1, {"Decoding.longest": self.longest})
        require(0 <= (self.similarity or 0) <= 1, "Decoding.similarity is from 0 to 1.")

    @property
    def width(self) -> int:
        return (4 if self.top_p is None else 1) if self.beams is None else self.beams


@dataclass(frozen=True, kw_only=True)
class Contrast:
    warm_up: float = 0.8  # The fraction of the steps that train on the likelihood alone.
    decoded: int = 12  # The number of candidates decoded for each example.
    candidates: int = 16  # The number ranked, including the reference and the batch's targets.
    margin: float = 0.01
    naive: bool = False  # InfoNCE against the batch's targets, as a baseline.
    temperature: float = 0.1  # For InfoNCE.

    def __post_init__(self) -> None:
        require(0 <= self.warm_up < 1, "Contrast.warm_up is from 0 to below 1.")
        require(1 <= self.decoded <= _MAX_BEAMS, f"Contrast.decoded is from 1 to {_MAX_BEAMS}.")
        require_at_least(2, {"Contrast.candidates": self.candidates})
        require(self.temperature > 0, "Contrast.temperature must be above 0.")


@dataclass(frozen=True)
class Control:
    """The settings of dialogue control."""

    neighbours: int | None = None  # The histories to retrieve. None means 2%, from 32 to 1,024.
    strength: float = 15.0  # The largest boost that guidance adds to a logit for one word.
    window: int = 4  # The number of upcoming words that guide decoding.
    samples: int = 10  # The number of guided replies to choose from.
    vectors: str | None = None  # A word-vector file. None uses the model's own embeddings.

    def __post_init__(self) -> None:
        require_at_least(1, {"Control.neighbours": self.neighbours, "Control.window": self.window})
        require(self.strength >= 0, "Control.strength cannot be negative.")
        require(1 <= self.samples <= _MAX_BEAMS, f"Control.samples is from 1 to {_MAX_BEAMS}.")


@dataclass(frozen=True)
class Methods:
    dpt: Dpt = Dpt()
    prompt: Prompt = Prompt()
    meta_prompt: MetaPrompt = MetaPrompt()
    decoding: Decoding = Decoding()
    contrast: Contrast = Contrast()
    control: Control = Control()


@dataclass(frozen=True)
class MethodOptions:
    """The inputs that a user may give a method, besides its gin settings."""

    names: Mapping[str, str] = field(default_factory=dict)  # The verbalizer of each label.
    cue: str | None = None
    prompt: np.ndarray | None = None  # A soft prompt to start from.
