"""What a run will learn from its corpora: its tasks, heads and stages, and each step's batch."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ernie_jax.corpus.blend import Corpora, blend_of, tokens_per_pass
from ernie_jax.corpus.hashing import Indices, key_of
from ernie_jax.corpus.store import TRAIN, Corpus
from ernie_jax.data.batching import join, to_batch
from ernie_jax.data.mixture import Batches, Mixture
from ernie_jax.data.objective import Task
from ernie_jax.data.schema import Batch, Head
from ernie_jax.data.stream import Stream
from ernie_jax.errors import UserError, require
from ernie_jax.tasks.catalog import BUILT_IN, task_named
from ernie_jax.tasks.default_recipe import ARRIVAL_SHARE, default_tasks
from ernie_jax.train.config import Run
from ernie_jax.train.stages import Stages, apportion

if TYPE_CHECKING:
    from ernie_jax.tasks.plain_seqio import PlainObjective


class Curriculum:
    def __init__(
        self,
        corpora: Corpora,
        run: Run,
        earlier: Sequence[str] = (),
        salt: str = "",
        known_heads: Sequence[Head] = (),
        begun: tuple[Sequence[str], Stages] | None = None,
    ) -> None:
        """With `earlier` tasks, the schedule's are added to those, which stay in the mix.

        The `known_heads` of a trained model keep their kind. The tasks and stages of a run that
        has `begun` take the place of the default schedule.
        """
        self.earlier, self._seed = earlier, key_of(run.seed, salt) if salt else run.seed
        self.blend = blend_of(corpora)
        self.corpus = next(iter(self.blend))  # Any of them gives the vocabulary and the classes.
        self._users: dict[str, PlainObjective] = {}
        begun = begun if run.schedule.tasks is None else None
        shares = self._choose_tasks(run, earlier, begun and begun[0])
        self.objectives = {o.name: o for task in self.tasks.values() for o in task.objectives}
        self.heads = self._make_heads(run, known_heads)

        for name in (
            {o.name for o in run.objectives} - {c.name for c in BUILT_IN} - self.objectives.keys()
        ):
            self.left_out.setdefault(name, "no task has it; name it in Schedule.tasks")

        shape = run.encoder
        parts = max(task.source.parts for task in self.tasks.values())
        encoder = replace(
            shape,
            pieces=len(self.corpus.vocabulary.pieces),
            positions=max(shape.positions, run.long_seq_len or run.seq_len),
            sentence_types=max(shape.sentence_types, parts),
            task_types=max(shape.task_types, len(self.tasks)),
        )
        self.run = replace(run, encoder=encoder)
        self.long = self.run.in_long_rows()

        self._mixtures = self.open(TRAIN, run.seq_len, self._seed)
        if self.long:
            self._long_mixtures = self.open(TRAIN, self.long.seq_len, key_of(self._seed, "long"))
        self.steps_per_pass = tokens_per_pass(self.blend) / (run.batch_size * run.seq_len)
        steps = run.planned_steps(tokens_per_pass(self.blend))
        is_planned = begun and begun[1].planned == steps
        self.stages = begun[1] if begun and is_planned else self._plan(steps, shares)
        if run.use_seqio:
            self._register_stages()

    @property
    def steps(self) -> int:
        """Fewer than were planned, once a stage has ended early."""
        return self.stages.ends[-1]

    def run_at(self, step: int) -> Run:
        """The settings that give that step's rows."""
        is_last_stage = self.long and self.stages.at(step).stage == len(self.stages.stages)
        return self.long if self.long and is_last_stage else self.run

    def batch(self, step: int, rows: Indices | None = None) -> Batch:
        """Some rows of the global batch at `step`, in ascending order; by default, all of them."""
        turn, run = self.stages.at(step), self.run_at(step)
        rows = np.arange(run.batch_size) if rows is None else rows
        return self.batch_of(turn.task, turn.task_steps, rows, run)

    def batch_of(self, task: str, number: int, rows: Indices, run: Run) -> Batch:
        id = list(self.tasks).index(task)
        mixtures = self._mixtures if run.seq_len == self.run.seq_len else self._long_mixtures
        parts = mixtures[task].batch(number, run.batch_size, rows)
        return join([to_batch(packed, self.heads, id, places) for packed, places in parts])

    def flops(self, tokens: float, attended: float, targets: Mapping[Head, float]) -> float:
        masked = sum(count for head, count in targets.items() if head.level == "vocabulary")
        read = min(tokens, sum(targets.values()))
        encoder, generators = self.run.encoder, 0.0
        for head in (h for h, count in targets.items() if count and h.level == "replaced"):
            read, hidden = tokens, head.share * tokens
            generators += encoder.generator.training_flops(tokens, attended, hidden, hidden)
        candidates = max((head.candidates for head, count in targets.items() if count), default=0)
        encoder = replace(encoder, pieces=candidates or encoder.pieces)
        return encoder.training_flops(tokens, attended, read, masked) + generators

    def passes(self, task: str) -> float | None:
        if not (known := self._mixtures[task].rows_per_pass):
            return None
        steps = self.stages.steps_until(self.steps)[task]
        if not self.long:
            return steps * self.run.batch_size / known
        short = self.stages.steps_until(self.stages.ends[-2])[task]
        long = (steps - short) * self.long.batch_size / self._long_mixtures[task].rows_per_pass
        return short * self.run.batch_size / known + long

    def definition(self) -> dict[str, Any]:
        """All that decides the run's result. A run resumes only under the same definition."""
        run = self.run
        return {
            "corpus": [[corpus.fingerprint, weight] for corpus, weight in self.blend.items()],
            "steps": self.stages.planned,
            **run.definition(),
            "compare_parts": run.compare_parts,
            "long_rows": self.long and [run.long_seq_len, run.long_share, self.long.batch_size],
            "tasks": list(self.tasks),
            "stages": self.stages.stages,
            "patience": run.schedule.patience
            and [run.schedule.patience, run.schedule.least_gain, run.eval_every, run.eval_batches],
            "objectives": {name: asdict(objective) for name, objective in self.objectives.items()},
            "heads": {head.name: asdict(head) for head in self.heads},
        }

    def _choose_tasks(
        self, run: Run, earlier: Sequence[str], begun: Sequence[str] | None
    ) -> dict[str, float]:
        """Sets `tasks` and `left_out`, and returns the tasks' shares."""
        asked = run.schedule.tasks
        self.left_out: dict[str, str] = {}
        if asked is None:
            asked, self.left_out = default_tasks(list(self.blend), run.objectives)
            asked = begun or asked
        shares = dict(asked) if isinstance(asked, Mapping) else dict.fromkeys(asked, 1.0)
        others: list[str] = []
        # Only a user who has imported seqio can have registered a task with it.
        if "seqio" in sys.modules:
            from ernie_jax.tasks import plain_seqio

            others = plain_seqio.registered()
            self._users = plain_seqio.objectives(
                [*earlier, *shares], self.corpus.vocabulary, run.seq_len
            )
        self.tasks: dict[str, Task] = {}
        for name in [*earlier, *shares]:
            own = self._users.get(name.replace(".", "_"))
            task = Task((own,)) if own else task_named(name, run.objectives, others)
            if task.name in self.tasks:
                raise UserError(f"The run already has the task {name}.")
            task.require(*self.blend)
            self.tasks[task.name] = task
        return dict(zip(list(self.tasks)[len(earlier) :], shares.values(), strict=True))

    def _make_heads(self, run: Run, known: Sequence[Head]) -> list[Head]:
        parts = {
            objective.name: task.source.parts
            for task in self.tasks.values()
            for objective in task.objectives
            if objective.level == "sentence" and task.source.parts > 1 and run.compare_parts
        }
        parts |= {head.name: head.parts for head in known}
        heads = (objective.head(self.corpus) for objective in self.objectives.values())
        return [replace(head, parts=parts.get(head.name, 0)) for head in heads]

    def open(self, split: str, length: int, seed: int) -> dict[str, Mixture]:
        """Each task's rows."""
        streams: dict[str, list[tuple[Batches, float]]] = {name: [] for name in self.tasks}
        for corpus, weight, prefix, tasks in self._sources():
            if self.run.use_seqio:
                from ernie_jax.tasks import registry  # Imports TensorFlow.

                names = registry.register(corpus, tasks, prefix, self.objectives)
                found = [registry.stream_of(name, length, seed, split) for name in names]
            else:
                found = [Stream(task, corpus, length, seed, split) for task in tasks]
            for task, stream in zip(tasks, found, strict=True):
                streams[task.name].append((stream, weight))
        for name, objective in self._users.items():
            from ernie_jax.tasks.plain_seqio import PlainStream

            streams[name] = [(PlainStream(objective, self.corpus, length, seed, split), 1)]
        return {name: Mixture(found) for name, found in streams.items()}

    def _sources(self) -> list[tuple[Corpus, float, str, list[Task]]]:
        """Each corpus with its weight, its prefix in seqio, and the tasks that it serves."""
        ours = [task for name, task in self.tasks.items() if name not in self._users]
        return [
            (
                corpus,
                weight,
                f"ernie{number or ''}",
                [task for task in ours if task.can_use(corpus)],
            )
            for number, (corpus, weight) in enumerate(self.blend.items())
        ]

    def _register_stages(self) -> None:
        from ernie_jax.tasks import registry

        members: dict[str, dict[str, float]] = {name: {} for name in self.tasks}
        for _, weight, prefix, tasks in self._sources():
            for task in tasks:
                members[task.name][registry.seqio_name(prefix, task.name)] = weight
        registry.register_stages(self.stages.stages, members)

    def _plan(self, total: int, shares: Mapping[str, float]) -> Stages:
        run, long_steps = self.run, math.ceil(self.run.long_share * total) if self.long else 0
        require(long_steps < total, "With LONG_SEQ_LEN, the run needs steps for both lengths.")
        steps, strategy = total - long_steps, run.schedule.strategy
        if self.earlier:
            stages = Stages.extension(list(self.tasks), len(self.earlier), steps)
        elif run.schedule.tasks is not None:
            stages = Stages.plan(strategy, apportion(steps, shares, {}))
        elif strategy == "continual":
            stages = Stages.early_arrivals(
                apportion(steps, shares, self._caps(steps)), ARRIVAL_SHARE
            )
        else:
            stages = Stages.plan(strategy, apportion(steps, shares, self._caps(steps)))
        return stages.followed_by(long_steps)

    def _caps(self, steps: int) -> dict[str, int]:
        passes = self.run.schedule.repeat_cap * max(1, steps / self.steps_per_pass)
        return {
            name: int(passes * mixture.rows_per_pass / self.run.batch_size)
            for name, mixture in self._mixtures.items()
        }
