"""Resolving the arguments of `pretrain` into complete settings and a curriculum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ernie_jax.corpus.store.blend import Corpora, blend_of
from ernie_jax.errors import require
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.settings import defaults
from ernie_jax.settings.arguments import PretrainArguments
from ernie_jax.settings.gin_config import Defaults
from ernie_jax.tasks.task_set import TaskSet
from ernie_jax.train import hosts, warm_start
from ernie_jax.train.config import Run
from ernie_jax.train.curriculum import Curriculum
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.stages import Stages
from ernie_jax.train.storage.run_folder import RunFolder


@dataclass(frozen=True)
class ResolvedRun:
    """A pre-training run with every default settled."""

    arguments: PretrainArguments
    curriculum: Curriculum
    config: str  # As gin text.
    defaults: Defaults  # Without the recipe's, which follow from these.
    record: Mapping[str, Any] | None  # What the run stores of the arguments.

    @classmethod
    def new(
        cls,
        arguments: PretrainArguments,
        hardware: Hardware,
        more: Defaults = (),
        flops: float | None = None,
    ) -> "ResolvedRun":
        """Chooses a new run's defaults. `flops` is the compute budget that `--minutes` allows."""
        on_cpu = hardware.platform == "cpu"
        base = [*defaults.for_hardware(arguments, on_cpu), *more]
        require(
            not (arguments.minutes and arguments.load([*base, defaults.ANY_HEADS]).run.has_budget),
            f"--minutes is the budget, so leave out {', '.join(defaults.BUDGETS)}.",
        )
        if not arguments.init:
            base.append(defaults.for_size(arguments, base, on_cpu, flops))
        return cls._with_recipe(arguments, base)

    def with_steps(self, steps: int) -> "ResolvedRun":
        return self._with_recipe(self.arguments, [*self.defaults, {"TRAIN_STEPS": steps}])

    @classmethod
    def resumed(
        cls,
        arguments: PretrainArguments,
        hardware: Hardware,
        folder: RunFolder,
        manifest: Mapping[str, Any],
    ) -> "ResolvedRun":
        """Takes a run's stored settings as the defaults, and checks that the user's agree."""
        if "tuning" in manifest:
            raise folder.mismatch("a tuned model")
        base = [*defaults.for_hardware(arguments, False), stored := defaults.stored(manifest)]
        run, record = arguments.load(base).run, manifest["request"]
        if not run.has_budget:
            base.append({"TRAIN_STEPS": manifest["steps"]})
        if record:  # Version 1 has none.
            # Or the command for a full run would take a first look's few steps for finished.
            deciding = {*stored, *defaults.BUDGETS, "Schedule.tasks", "Run.recipe"}
            if dropped := sorted(deciding.intersection(record["given"]) - arguments.given):
                raise folder.mismatch(f"its own {', '.join(dropped)}")
            now = _record(arguments, run)
            for name in ("minutes", "strategy", "repeat_cap"):
                if record[name] != now[name]:
                    raise folder.mismatch(
                        f"another {name} ({record[name]} there, {now[name]} here)"
                    )
        elif arguments.minutes:
            raise folder.mismatch("no --minutes")
        stored_plan = manifest["tasks"], Stages(tuple(manifest["stages"]))
        resolved = replace(cls._of(arguments, base, (), stored_plan), record=record)
        cuts = tuple(hosts.from_first(folder.cuts))
        resolved.curriculum.stages = replace(resolved.curriculum.stages, cuts=cuts)
        return resolved

    @classmethod
    def _with_recipe(cls, arguments: PretrainArguments, base: Defaults) -> "ResolvedRun":
        return cls._of(
            arguments, base, () if arguments.init else defaults.for_training(arguments, base)
        )

    @classmethod
    def _of(
        cls,
        arguments: PretrainArguments,
        base: Defaults,
        recipe: Defaults,
        stored_plan: tuple[Sequence[str], Stages] | None = None,
    ) -> "ResolvedRun":
        init, added = arguments.init, arguments.added_tasks
        _, run, config = arguments.load([*base, *recipe])
        record = _record(arguments, run)
        if init:
            warm_start.require_compatible(init, list(arguments.blend), run)
        if added:
            run = replace(run, schedule=replace(run.schedule, tasks=added))
        curriculum = make_curriculum(arguments.blend, run, init, bool(added), stored_plan)
        return cls(arguments, curriculum, config, base, record)

    def definition(self) -> dict[str, Any]:
        """Returns all that decides the run's result, which a resumed run must match."""
        init, extending = self.arguments.init, bool(self.arguments.added_tasks)
        return self.curriculum.definition() | {
            "init": init and warm_start.definition(init, extending)
        }


def make_curriculum(
    corpora: Corpora,
    run: Run,
    init: Pretrained | None = None,
    extending: bool = False,
    stored_plan: tuple[Sequence[str], Stages] | None = None,
) -> Curriculum:
    """Builds a run's curriculum. When `extending`, the tasks of `init` stay in the mix."""
    earlier = init.tasks if init and extending else ()
    tasks, stages = stored_plan or (None, None)
    task_set = TaskSet(
        blend_of(corpora),
        run.schedule.tasks,
        run.objectives,
        run.seq_len,
        run.use_seqio,
        earlier,
        tasks,
    )
    # Without a salt, a run would begin with the very batches that its model began with.
    salt, heads = (init.checksum, init.heads) if init else ("", ())
    return Curriculum(task_set, run, salt, heads, stages)


def _record(arguments: PretrainArguments, run: Run) -> dict[str, Any]:
    schedule = {"strategy": run.schedule.strategy, "repeat_cap": run.schedule.repeat_cap}
    return {"given": sorted(arguments.given), "minutes": arguments.minutes, **schedule}
