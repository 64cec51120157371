"""The `Objective` base class, and `Task`, which applies objectives to a source of examples."""

import json
from collections import Counter
from collections.abc import Sequence, Sized
from dataclasses import asdict, dataclass
from typing import ClassVar, get_args

import numpy as np

from ernie_jax.corpus.store import TRAIN, Corpus
from ernie_jax.data.block import Block, Ints
from ernie_jax.data.examples import Passages, Source
from ernie_jax.data.schema import UNSCORED, Head, Level
from ernie_jax.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Objective:
    name: ClassVar[str] = ""
    level: ClassVar[Level] = "token"
    weight: float = 1.0

    def classes(self, corpus: Corpus) -> Sequence[str]:
        """Returns the name of each class."""
        return ()

    def label(self, block: Block) -> Ints:
        """Returns a class for each position (each example, at sentence level), or UNSCORED."""
        return block.classes

    def source(self) -> Source | None:
        """Returns the source of examples that it needs, or None if any running text will do."""
        return None

    def missing(self, counts: Counter[str]) -> str | None:
        """Returns why a corpus with these counts cannot train this objective, or None."""
        return None

    def missing_from(self, corpora: Sequence[Corpus]) -> str | None:
        """Returns why none of the corpora can train this objective, or None if one can."""
        reasons = [self.missing(corpus.counts[TRAIN]) for corpus in corpora]
        return reasons[0] if all(reasons) else None

    def head(self, corpus: Corpus) -> Head:
        classes = self.classes(corpus)
        if not isinstance(classes, Sized) or len(classes) < 2:
            raise UserError(f"The `classes` of {self.name} must return two names or more.")
        return Head(self.name, self.level, len(classes), self.weight)

    def unmet_requirement(self) -> str | None:
        """Returns a requirement that a user-defined objective fails to meet, or None."""
        if not self.name.isidentifier() or self.level not in get_args(Level):
            return (
                f"a name of letters, digits and _, and a level among {', '.join(get_args(Level))}"
            )
        if not isinstance(self.weight, int | float) or self.weight < 0:
            return "a weight that is a number, and not negative"
        if self.level == "sentence" and type(self).label is Objective.label and not self.source():
            return "a `source` that draws its classes, or a `label` of its own"
        try:
            json.dumps(asdict(self))
        except TypeError:
            return "fields that JSON can hold, since a run records them"
        return None


@dataclass(frozen=True)
class Task:
    """At most one sentence-level objective, with any token-level ones on the same examples."""

    objectives: tuple[Objective, ...]

    def __post_init__(self) -> None:
        for objective in self.objectives:
            if requirement := objective.unmet_requirement():
                raise UserError(f"{type(objective).__name__} needs {requirement}.")
        levels = [objective.level for objective in self.objectives]
        if len({objective.name for objective in self.objectives}) < len(levels):
            raise UserError(f"The task {self.name} names an objective twice.")
        for level in ("sentence", "vocabulary"):
            if levels.count(level) > 1:
                raise UserError(f"The task {self.name} has two {level}-level objectives.")
        if len(levels) > 1 and not self.source.ordinary:
            raise UserError(f"The task {self.name} cannot be: mined pairs carry only their class.")

    @property
    def name(self) -> str:
        return "+".join(objective.name for objective in self.objectives)

    @property
    def source(self) -> Source:
        by_priority = sorted(self.objectives, key=lambda objective: objective.level != "sentence")
        return next(filter(None, (objective.source() for objective in by_priority)), Passages())

    def require(self, *corpora: Corpus) -> None:
        folders = " and ".join(str(corpus.folder) for corpus in corpora)
        for objective in self.objectives:
            if reason := objective.missing_from(corpora):
                raise UserError(f"{folders} cannot feed {objective.name}: {reason}.")
        if not any(map(self.can_use, corpora)):
            raise UserError(f"{folders} cannot feed {self.name}: it would have no examples.")

    def can_use(self, corpus: Corpus) -> bool:
        """Returns whether the corpus can train the main objective; the others may lack data."""
        counts = corpus.counts[TRAIN]
        leading = [o for o in self.objectives if o.level == "sentence"] or self.objectives
        has_examples = any(self.source.tokens(shard.counts) for shard in corpus.shards[TRAIN])
        return has_examples and not all(objective.missing(counts) for objective in leading)

    def label(self, block: Block) -> dict[str, Ints]:
        block.original = block.tokens.copy()
        unused = {"sentence": block.ends == block.starts, "token": block.segments == 0}
        labels = {}
        # Masking goes first, since other objectives may depend on which tokens it masked.
        for objective in sorted(
            self.objectives, key=lambda objective: objective.level != "vocabulary"
        ):
            values = np.asarray(objective.label(block))
            empty = unused.get(objective.level, unused["token"])
            if values.shape != empty.shape or values.dtype.kind not in "biu":
                raise UserError(
                    f"{objective.name} must give integers of the shape {empty.shape}; "
                    f"it gave {values.dtype} of the shape {values.shape}."
                )
            labels[objective.name] = values.astype(np.int32)
            labels[objective.name][empty] = UNSCORED
        return {objective.name: labels[objective.name] for objective in self.objectives}
