"""What an objective is, and the task that puts objectives on a source of examples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ernie_jax.corpus.store import TRAIN, Corpus
from ernie_jax.data.block import Block, Ints
from ernie_jax.data.examples import Passages, Source
from ernie_jax.data.schema import Head, Level
from ernie_jax.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Objective:
    name: ClassVar[str]
    level: ClassVar[Level]
    weight: float = 1.0

    def classes(self, corpus: Corpus) -> Sequence[str]:
        """The name of each class."""
        raise NotImplementedError

    def label(self, block: Block) -> Ints:
        """A class for each position, or at sentence level for each example; else UNSCORED."""
        return block.classes

    def source(self) -> Source | None:
        """The examples that this objective needs. None takes any ordinary text."""
        return None

    def missing(self, counts: Counter[str]) -> str | None:
        """Why a corpus with these counts cannot feed this objective, if it cannot."""
        return None

    def head(self, corpus: Corpus) -> Head:
        return Head(self.name, self.level, len(self.classes(corpus)), self.weight)


@dataclass(frozen=True)
class Task:
    """At most one sentence-level objective, with any token-level ones on the same examples."""

    objectives: tuple[Objective, ...]

    def __post_init__(self) -> None:
        levels = [objective.level for objective in self.objectives]
        if len({objective.name for objective in self.objectives}) < len(levels):
            raise UserError(f"The task {self.name} names an objective twice.")
        for level in ("sentence", "vocabulary"):
            if levels.count(level) > 1:
                raise UserError(f"The task {self.name} has two {level}-level objectives.")
        if any(objective.weight < 0 for objective in self.objectives):
            raise UserError(f"The task {self.name} has an objective with a negative weight.")
        if len(levels) > 1 and not self.source.ordinary:
            raise UserError(f"The task {self.name} cannot be: mined pairs carry only their class.")

    @property
    def name(self) -> str:
        return "+".join(objective.name for objective in self.objectives)

    @property
    def source(self) -> Source:
        by_need = sorted(self.objectives, key=lambda objective: objective.level != "sentence")
        return next(filter(None, (objective.source() for objective in by_need)), Passages())

    def require(self, corpus: Corpus) -> None:
        for objective in self.objectives:
            if reason := objective.missing(corpus.counts[TRAIN]):
                raise UserError(f"{corpus.folder} cannot feed {objective.name}: {reason}.")

    def label(self, block: Block) -> dict[str, Ints]:
        # Masking goes first, since other objectives may depend on what it hid.
        in_turn = sorted(self.objectives, key=lambda objective: objective.level != "vocabulary")
        labels = {objective.name: objective.label(block) for objective in in_turn}
        return {objective.name: labels[objective.name] for objective in self.objectives}
