"""From a request to the curriculum that `pretrain` trains and `plan` costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ernie_jax.corpus.blend import piece_counts, sample_text
from ernie_jax.errors import require
from ernie_jax.model import priming
from ernie_jax.model.parameters import Parameters
from ernie_jax.model.word_vectors import SAMPLE_TOKENS, word_vectors
from ernie_jax.train import hosts
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.pretraining import Pretrainer
from ernie_jax.train.run_folder import RunFolder
from ernie_jax.train.stages import Stages
from ernie_jax.train.step import State
from ernie_jax.workflows import defaults, inheritance
from ernie_jax.workflows.curriculum import Curriculum
from ernie_jax.workflows.request import Request
from ernie_jax.workflows.settings import Defaults


@dataclass(frozen=True)
class Order:
    """A request with all its defaults settled."""

    request: Request
    curriculum: Curriculum
    config: str  # As gin text.
    defaults: Defaults  # Without the recipe's, which follow from these.
    record: Mapping[str, Any] | None  # What the run stores of the request.

    @classmethod
    def new(
        cls, request: Request, hardware: Hardware, more: Defaults = (), flops: float | None = None
    ) -> "Order":
        """`flops` is the arithmetic that there is time for, if time is the budget."""
        on_cpu = hardware.platform == "cpu"
        first = [*defaults.for_hardware(request, on_cpu), *more]
        require(
            not (request.minutes and request.load([*first, defaults.ANY_HEADS]).run.has_budget),
            f"--minutes is the budget, so leave out {', '.join(defaults.BUDGETS)}.",
        )
        if not request.start:
            first.append(defaults.for_size(request, first, on_cpu, flops))
        return cls._with_recipe(request, first)

    def with_steps(self, steps: int) -> "Order":
        return self._with_recipe(self.request, [*self.defaults, {"TRAIN_STEPS": steps}])

    @classmethod
    def resumed(
        cls, request: Request, hardware: Hardware, folder: RunFolder, manifest: Mapping[str, Any]
    ) -> "Order":
        """The run's own settings are the defaults, so it is the user's that must still agree."""
        if "tuning" in manifest:
            raise folder.mismatch("a tuned model")
        first = [*defaults.for_hardware(request, False), stored := defaults.stored(manifest)]
        run, record = request.load(first).run, manifest["request"]
        if not run.has_budget:
            first.append({"TRAIN_STEPS": manifest["steps"]})
        if record:  # Version 1 has none.
            # Or the command for a full run would take a first look's few steps for finished.
            deciding = {*stored, *defaults.BUDGETS, "Schedule.tasks", "Run.recipe"}
            if dropped := sorted(deciding.intersection(record["given"]) - request.given):
                raise folder.mismatch(f"its own {', '.join(dropped)}")
            now = _record(request, run)
            for name in ("minutes", "strategy", "repeat_cap"):
                if record[name] != now[name]:
                    raise folder.mismatch(
                        f"another {name} ({record[name]} there, {now[name]} here)"
                    )
        elif request.minutes:
            raise folder.mismatch("no --minutes")
        begun = manifest["tasks"], Stages(tuple(manifest["stages"]))
        return replace(cls._of(request, first, (), begun), record=record)

    @classmethod
    def _with_recipe(cls, request: Request, first: Defaults) -> "Order":
        return cls._of(
            request, first, () if request.start else defaults.for_training(request, first)
        )

    @classmethod
    def _of(
        cls,
        request: Request,
        first: Defaults,
        recipe: Defaults,
        begun: tuple[Sequence[str], Stages] | None = None,
    ) -> "Order":
        start, added = request.start, request.added_tasks
        _, run, config = request.load([*first, *recipe])
        record = _record(request, run)
        if not start:
            return cls(request, Curriculum(request.blend, run, begun=begun), config, first, record)
        start.require(list(request.blend), run)
        if added:
            run = replace(run, schedule=replace(run.schedule, tasks=added))
        earlier = start.model.tasks if added else ()
        # Without the salt, a run would begin with the very batches that its model began with.
        heads, salt = start.model.heads, start.checksum
        curriculum = Curriculum(request.blend, run, earlier, salt, heads, begun)
        return cls(request, curriculum, config, first, record)

    @property
    def trained_heads(self) -> set[str]:
        """Those that do not start at random."""
        model = self.request.start and self.request.start.model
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
        start, extending = self.request.start, bool(self.request.added_tasks)
        return self.curriculum.definition() | {"init": start and start.definition(extending)}

    def fresh_state(self, trainer: Pretrainer) -> State:
        blend, run, tasks = self.request.blend, self.curriculum.run, list(self.curriculum.tasks)

        def biases() -> Parameters:
            return priming.frequency_biases(run.encoder, trainer.heads, piece_counts(blend))

        if start := self.request.start:
            extending = bool(self.request.added_tasks)
            return inheritance.state_for(start, trainer, tasks, extending, biases)
        if not run.encoder.primed:
            return trainer.fresh_state()
        vectors = hosts.broadcast(word_vectors(sample_text(blend, SAMPLE_TOKENS), run.encoder))
        primed = priming.weights(run.encoder, trainer.heads, vectors, run.seed)
        return trainer.fresh_state(biases() | primed)


def _record(request: Request, run: Run) -> dict[str, Any]:
    schedule = {"strategy": run.schedule.strategy, "repeat_cap": run.schedule.repeat_cap}
    return {"given": sorted(request.given), "minutes": request.minutes, **schedule}
