"""The settings of the adaptation methods. Nothing here imports JAX."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ernie_jax.errors import require


@dataclass(frozen=True)
class Dpt:
    """For question answering."""

    threshold: float = 0.6  # The chance above which a token is part of an answer.
    answer_is_replaced: bool = True  # Else answers are the tokens that seem original.

    def __post_init__(self) -> None:
        require(0 < self.threshold < 1, "Dpt.threshold must be between 0 and 1.")


@dataclass(frozen=True)
class Prompt:
    length: int = 20

    def __post_init__(self) -> None:
        require(self.length > 0, "Prompt.length must be at least 1.")


@dataclass(frozen=True)
class MetaPrompt:
    inner_rate: float = 0.08
    examples: int = 4  # For each task in a step: so many to adapt on, and as many to judge by.

    def __post_init__(self) -> None:
        require(self.inner_rate >= 0, "MetaPrompt.inner_rate cannot be negative.")
        require(self.examples > 0, "MetaPrompt.examples must be at least 1.")


@dataclass(frozen=True)
class Methods:
    dpt: Dpt = Dpt()
    prompt: Prompt = Prompt()
    meta_prompt: MetaPrompt = MetaPrompt()


@dataclass(frozen=True)
class Wishes:
    """What a user may give a method, beside its settings."""

    names: Mapping[str, str] = field(default_factory=dict)  # Words for the labels.
    cue: str | None = None
    prompt: np.ndarray | None = None  # To start from.
