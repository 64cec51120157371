"""From a command's arguments to the curriculum that `pretrain` trains and `plan` costs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ernie_jax.corpus.blend import Corpora, blend_of, piece_counts
from ernie_jax.errors import UserError
from ernie_jax.model import priming
from ernie_jax.model.parameters import Parameters
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.pretraining import Pretrainer
from ernie_jax.train.step import State
from ernie_jax.workflows import inheritance, settings
from ernie_jax.workflows.curriculum import Curriculum
from ernie_jax.workflows.start import Start


@dataclass(frozen=True)
class Order:
    """All that a user has asked of a run."""

    curriculum: Curriculum
    config: str  # As gin text.
    start: Start | None
    extending: bool

    @classmethod
    def read(
        cls,
        corpora: Corpora,
        init: str | Path | None,
        add_tasks: Sequence[str],
        gin: tuple[settings.GinFiles, settings.Bindings],
        hardware: Hardware,
        defaults: Sequence[str] = (),
    ) -> "Order":
        added = [add_tasks] if isinstance(add_tasks, str) else list(add_tasks)
        if added and not init:
            raise UserError("--add-task needs --init RUN, the run to extend.")
        blend, start = blend_of(corpora), Start.open(init) if init else None
        first = [*(start.defaults(bool(added)) if start else ()), *defaults]
        _, run, config = settings.load(*gin, hardware.platform == "cpu", first)
        if start:
            start.require(list(blend), run)
        if added:
            run = replace(run, schedule=replace(run.schedule, tasks=added))
        earlier = start.model.tasks if start and added else ()
        # Or a run would begin with the very batches that its model began with.
        salt = start.checksum if start else ""
        return cls(Curriculum(blend, run, earlier, salt), config, start, bool(added))

    @property
    def trained_heads(self) -> set[str]:
        """Those that do not start at random."""
        model = self.start and self.start.model
        return {
            head.name
            for head in self.curriculum.heads
            if model
            and (
                model.masking_head
                if head.level == "vocabulary"
                else head.name in [known.name for known in model.whole_heads]
            )
        }

    def definition(self) -> dict[str, Any]:
        start = self.start and self.start.definition(self.extending)
        return self.curriculum.definition() | {"init": start}

    def fresh_state(self, trainer: Pretrainer) -> State:
        curriculum, encoder = self.curriculum, self.curriculum.run.encoder

        def biases() -> Parameters:
            return priming.frequency_biases(encoder, trainer.heads, piece_counts(curriculum.blend))

        if self.start:
            return inheritance.state_for(
                self.start, trainer, list(curriculum.tasks), self.extending, biases
            )
        if not encoder.primed:
            return trainer.fresh_state()
        return trainer.fresh_state(
            biases() | priming.neighbour_attention(encoder, curriculum.run.seed)
        )
