"""What a run will learn from its corpora: its tasks, heads and stages, and each step's batch."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ernie_jax.corpus.blend import Corpora, blend_of
from ernie_jax.corpus.hashing import Indices, key_of
from ernie_jax.corpus.store import TRAIN, VALIDATION, Corpus
from ernie_jax.data.batching import join, to_batch
from ernie_jax.data.mixture import Batches, Mixture
from ernie_jax.data.objective import Task
from ernie_jax.data.schema import Batch, Head
from ernie_jax.data.stream import Stream
from ernie_jax.errors import UserError
from ernie_jax.tasks.catalog import BUILT_IN, task_named
from ernie_jax.tasks.default_recipe import default_tasks
from ernie_jax.train.config import Run
from ernie_jax.train.stages import Stages, apportion

if TYPE_CHECKING:
    from ernie_jax.tasks.plain_seqio import PlainObjective

_DEFAULT_STEPS = range(100, 1_000_001)


class Curriculum:
    def __init__(
        self, corpora: Corpora, run: Run, earlier: Sequence[str] = (), salt: str = ""
    ) -> None:
        """With `earlier` tasks, the schedule's are added to those, which stay in the mix."""
        self.earlier, self._seed = earlier, key_of(run.seed, salt) if salt else run.seed
        self.blend = blend_of(corpora)
        self.corpus = next(iter(self.blend))  # Any of them gives the vocabulary and the classes.
        self._users: dict[str, PlainObjective] = {}
        shares = self._choose_tasks(run, earlier)
        self.objectives = {o.name: o for task in self.tasks.values() for o in task.objectives}
        self.heads = [objective.head(self.corpus) for objective in self.objectives.values()]

        for name in (
            {o.name for o in run.objectives} - {c.name for c in BUILT_IN} - self.objectives.keys()
        ):
            self.left_out.setdefault(name, "no task has it; name it in Schedule.tasks")

        shape = run.encoder
        parts = max(task.source.parts for task in self.tasks.values())
        encoder = replace(
            shape,
            pieces=len(self.corpus.vocabulary.pieces),
            positions=max(shape.positions, run.seq_len),
            sentence_types=max(shape.sentence_types, parts),
            task_types=max(shape.task_types, len(self.tasks)),
        )
        self.run = replace(run, encoder=encoder)

        self._mixtures = self._open(TRAIN)
        # A pass ends with the corpus that runs out first.
        tokens = min(corpus.counts[TRAIN]["tokens"] / share for corpus, share in self.blend.items())
        self.steps_per_pass = tokens / (run.batch_size * run.seq_len)
        if earlier:
            self.stages = Stages.extension(list(self.tasks), len(earlier), self._budget())
        else:
            caps = self._caps() if run.schedule.tasks is None else {}
            self.stages = Stages.plan(
                run.schedule.strategy, apportion(self._budget(), shares, caps)
            )
        if run.use_seqio:
            self._register_stages()

    @property
    def steps(self) -> int:
        """Fewer than were planned, once a stage has ended early."""
        return self.stages.ends[-1]

    def batch(self, step: int, rows: Indices | None = None) -> Batch:
        """Some rows of the global batch at `step`, in ascending order; by default, all of them."""
        turn = self.stages.at(step)
        rows = np.arange(self.run.batch_size) if rows is None else rows
        return self.batch_of(turn.task, turn.task_steps, rows)

    def batch_of(self, task: str, number: int, rows: Indices) -> Batch:
        id = list(self.tasks).index(task)
        parts = self._mixtures[task].batch(number, self.run.batch_size, rows)
        return join([to_batch(packed, self.heads, id, places) for packed, places in parts])

    def flops(self, tokens: float, attended: float, targets: Mapping[Head, float]) -> float:
        masked = sum(count for head, count in targets.items() if head.level == "vocabulary")
        read = min(tokens, sum(targets.values()))
        encoder, generators = self.run.encoder, 0.0
        for head in (h for h, count in targets.items() if count and h.level == "replaced"):
            read, hidden = tokens, head.share * tokens
            generators += encoder.generator.training_flops(tokens, attended, hidden, hidden)
        return encoder.training_flops(tokens, attended, read, masked) + generators

    def held_out(self, microbatches: int) -> list[tuple[list[Batch], list[Head]]]:
        """Fixed batches on which to judge each head, from the task that introduced it."""
        run, sets = self.run, []
        size = run.batch_size // microbatches
        waiting = {head.name: head for head in self.heads}
        for id, (name, mixture) in enumerate(self._open(VALIDATION).items()):
            if heads := [waiting.pop(part) for part in name.split("+") if part in waiting]:
                blocks = mixture.once(size, run.eval_batches, microbatches)
                sets.append(([to_batch(b, self.heads, id, np.arange(size)) for b in blocks], heads))
        return sets

    def passes(self, task: str) -> float | None:
        rows = self.stages.steps_until(self.steps)[task] * self.run.batch_size
        return rows / known if (known := self._mixtures[task].rows_per_pass) else None

    def definition(self) -> dict[str, Any]:
        """All that decides the run's result. A run resumes only under the same definition."""
        run = self.run
        return {
            "corpus": [[corpus.fingerprint, weight] for corpus, weight in self.blend.items()],
            "steps": self.stages.planned,
            **run.definition(),
            "tasks": list(self.tasks),
            "stages": self.stages.stages,
            "patience": run.schedule.patience
            and [run.schedule.patience, run.schedule.least_gain, run.eval_every, run.eval_batches],
            "objectives": {name: asdict(objective) for name, objective in self.objectives.items()},
            "heads": {head.name: asdict(head) for head in self.heads},
        }

    def _choose_tasks(self, run: Run, earlier: Sequence[str]) -> dict[str, float]:
        """Sets `tasks` and `left_out`, and returns the tasks' shares."""
        asked = run.schedule.tasks
        self.left_out: dict[str, str] = {}
        if asked is None:
            asked, self.left_out = default_tasks(list(self.blend), run.objectives)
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

    def _open(self, split: str) -> dict[str, Mixture]:
        # Held-out examples do not follow the seed, so that runs compare.
        length, seed = self.run.seq_len, self._seed if split == TRAIN else 0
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

    def _budget(self) -> int:
        run = self.run
        if run.steps:
            return run.steps
        if run.tokens:
            return math.ceil(run.tokens / (run.batch_size * run.seq_len))
        steps = math.ceil((run.passes or run.default_passes) * self.steps_per_pass)
        return steps if run.passes else min(max(steps, _DEFAULT_STEPS[0]), _DEFAULT_STEPS[-1])

    def _caps(self) -> dict[str, int]:
        passes = self.run.schedule.repeat_cap * max(1, self._budget() / self.steps_per_pass)
        return {
            name: int(passes * mixture.rows_per_pass / self.run.batch_size)
            for name, mixture in self._mixtures.items()
        }
