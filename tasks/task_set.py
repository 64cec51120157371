"""The tasks that a run's settings name, and each one's stream of rows."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ernie_jax.corpus.store import Corpus
from ernie_jax.corpus.store.blend import Blend
from ernie_jax.data.mixture import Batches, Mixture
from ernie_jax.data.objective import Objective, Task
from ernie_jax.data.stream import Stream
from ernie_jax.errors import UserError, require
from ernie_jax.tasks.catalog import BUILT_IN, objectives_by_name, task_named
from ernie_jax.tasks.default_recipe import ARRIVAL_SHARE, default_tasks

if TYPE_CHECKING:
    from ernie_jax.tasks.plain_seqio import PlainObjective


class TaskSet:
    """A run's tasks and their data. It implements `train.curriculum.Tasks`."""

    def __init__(
        self,
        blend: Blend,
        names: Sequence[str] | Mapping[str, float] | None,
        objectives: Sequence[Objective],
        seq_len: int,
        use_seqio: bool,
        earlier: Sequence[str] = (),
        stored: Sequence[str] | None = None,
    ) -> None:
        """Without `names`, the tasks are those `stored` by a resumed run, or the default ones.

        The `earlier` tasks, of a run that this one extends, come first.
        """
        self.blend, self.earlier, self._use_seqio = blend, earlier, use_seqio
        self._corpus = next(iter(blend))  # All share one vocabulary and the same classes.
        self.left_out: dict[str, str] = {}
        self.arrival_share = ARRIVAL_SHARE if names is None else None
        if names is None:
            names, self.left_out = default_tasks(list(blend), objectives)
            names = stored or names
        shares = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names, 1.0)
        self.tasks: dict[str, Task] = {}
        self.groups: dict[str, dict[str, float]] = {}
        self._plain: dict[str, PlainObjective] = {}
        added = [self._add(name, objectives, seq_len) for name in [*earlier, *shares]]
        self.shares = dict(zip(added[len(earlier) :], shares.values(), strict=True))
        self.objectives = {o.name: o for task in self.tasks.values() for o in task.objectives}
        custom = {o.name for o in objectives} - {cls.name for cls in BUILT_IN}
        for name in custom - self.objectives.keys():
            self.left_out.setdefault(name, "no task has it; name it in Schedule.tasks")

    def _add(self, name: str, objectives: Sequence[Objective], seq_len: int) -> str:
        """Adds a task, or a seqio mixture's tasks, and returns the name for the schedule."""
        rates, others = None, []
        # Only a user who has imported seqio can have registered anything with it.
        if "seqio" in sys.modules:
            from ernie_jax.tasks import plain_seqio

            rates, others = plain_seqio.mixture_rates(name, self.blend), plain_seqio.registered()
            self._plain |= plain_seqio.objectives(rates or [name], self._corpus.vocabulary, seq_len)
        group = {}
        for member, rate in (rates or {name: 1}).items():
            plain = self._plain.get(member.replace(".", "_"))
            if plain and plain.name in objectives_by_name(objectives):
                raise UserError(f"The seqio task {member} has an objective's name; rename it.")
            task = Task((plain,)) if plain else task_named(member, objectives, others)
            require(
                bool(rates) or task.name not in self.groups, f"The run already has the task {name}."
            )
            task.require(*self.blend)
            self.tasks[task.name], group[task.name] = task, rate
        self.groups[name := name if rates else task.name] = group
        return name

    def open(self, split: str, length: int, seed: int) -> dict[str, Mixture]:
        """Returns each task's stream of rows, mixed over the corpora."""
        streams: dict[str, list[tuple[Batches, float]]] = {name: [] for name in self.tasks}
        for corpus, weight, prefix, tasks in self._sources():
            if self._use_seqio:
                from ernie_jax.tasks import registry  # Imports TensorFlow.

                names = registry.register(corpus, tasks, prefix, self.objectives)
                opened = [registry.stream_of(name, length, seed, split) for name in names]
            else:
                opened = [Stream(task, corpus, length, seed, split) for task in tasks]
            for task, stream in zip(tasks, opened, strict=True):
                streams[task.name].append((stream, weight))
        for name, objective in self._plain.items():
            from ernie_jax.tasks.plain_seqio import PlainStream

            streams[name] = [(PlainStream(objective, self._corpus, length, seed, split), 1)]
        return {name: Mixture(opened) for name, opened in streams.items()}

    def _sources(self) -> list[tuple[Corpus, float, str, list[Task]]]:
        """Returns each corpus with its weight, its seqio prefix, and the tasks that can use it."""
        corpus_tasks = [task for name, task in self.tasks.items() if name not in self._plain]
        return [
            (
                corpus,
                weight,
                f"ernie{number or ''}",
                [task for task in corpus_tasks if task.can_use(corpus)],
            )
            for number, (corpus, weight) in enumerate(self.blend.items())
        ]

    def register_stages(self, stages: Sequence[Mapping[str, int]]) -> None:
        """Adds a seqio mixture for each stage."""
        if not self._use_seqio:
            return
        from ernie_jax.tasks import registry

        members: dict[str, dict[str, float]] = {name: {} for name in self.tasks}
        for _, weight, prefix, tasks in self._sources():
            for task in tasks:
                members[task.name][registry.seqio_name(prefix, task.name)] = weight
        registry.register_stages(stages, members)
