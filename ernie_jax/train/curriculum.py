"""The curriculum of a pre-training run: its tasks, heads and stages, and each step's batch."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ernie_jax.corpus.hashing import Indices, key_of
from ernie_jax.corpus.store import TRAIN
from ernie_jax.corpus.store.blend import Blend, token_counts, tokens_per_pass
from ernie_jax.data.batching import join, to_batch
from ernie_jax.data.mixture import Mixture
from ernie_jax.data.objective import Objective, Task
from ernie_jax.data.schema import Batch, Head
from ernie_jax.errors import require
from ernie_jax.train.config import Run
from ernie_jax.train.stages import Stages, apportion


class Tasks(Protocol):
    """A run's tasks on its corpora. `tasks/task_set.py` finds them by name."""

    blend: Blend
    tasks: dict[str, Task]  # In order of arrival, which gives their ids.
    objectives: dict[str, Objective]
    earlier: Sequence[str]  # The tasks of the run that this one extends.
    # For each entry of the schedule: its tasks, with their rates, and its share of the steps.
    groups: dict[str, dict[str, float]]
    shares: dict[str, float]
    arrival_share: float | None  # Set only for the default schedule.
    left_out: dict[str, str]  # Objectives that are not trained, with the reasons.

    def open(self, split: str, length: int, seed: int) -> dict[str, Mixture]: ...

    def register_stages(self, stages: Sequence[Mapping[str, int]]) -> None: ...


class Curriculum:
    """The batch for each step of a run. `run.encoder` and `heads` describe the model for them."""

    def __init__(
        self,
        task_set: Tasks,
        run: Run,
        salt: str = "",
        known_heads: Sequence[Head] = (),
        stored_stages: Stages | None = None,
    ) -> None:
        """Plans the stages, unless a resumed run with the default schedule has `stored_stages`.

        `salt` changes the order of the data. The `known_heads` of a trained model keep their kind.
        """
        self.task_set, self.blend, self.earlier = task_set, task_set.blend, task_set.earlier
        self.tasks, self.objectives = task_set.tasks, task_set.objectives
        self.corpus = next(iter(self.blend))  # Any of them gives the vocabulary and the classes.
        self.heads = self._make_heads(run, known_heads)
        seed = key_of(run.seed, salt) if salt else run.seed

        shape = run.encoder
        parts = max(task.source.parts for task in self.tasks.values())
        encoder = replace(
            shape,
            vocab_size=len(self.corpus.vocabulary.pieces),
            positions=max(shape.positions, run.long_seq_len or run.seq_len),
            sentence_types=max(shape.sentence_types, parts),
            task_types=max(shape.task_types, len(self.tasks)),
        )
        self.run = replace(run, encoder=encoder)
        self.long_stage_run = self.run.long_stage()

        self._mixtures = task_set.open(TRAIN, run.seq_len, seed)
        if self.long_stage_run:
            self._long_mixtures = task_set.open(
                TRAIN, self.long_stage_run.seq_len, key_of(seed, "long")
            )
        self.steps_per_pass = tokens_per_pass(self.blend) / (run.batch_size * run.seq_len)
        steps = run.planned_steps(tokens_per_pass(self.blend))
        stored = stored_stages if run.schedule.tasks is None else None
        self.stages = stored if stored and stored.planned == steps else self._plan(steps)
        task_set.register_stages(self.stages.stages)

    @cached_property
    def token_counts(self) -> np.ndarray | None:
        """How often each token occurs, if any head's sampled softmax needs to know."""
        return token_counts(self.blend) if any(head.candidates for head in self.heads) else None

    @property
    def steps(self) -> int:
        """The number of steps, which is lower than planned once a stage has ended early."""
        return self.stages.ends[-1]

    def run_at(self, step: int) -> Run:
        """Returns the settings at that step, which differ in a last stage of longer rows."""
        is_last_stage = self.long_stage_run and self.stages.at(step).stage == len(
            self.stages.stages
        )
        return self.long_stage_run if self.long_stage_run and is_last_stage else self.run

    def batch(self, step: int, rows: Indices | None = None) -> Batch:
        """Returns the global batch at `step`, counted from 1, or only its ascending `rows`."""
        require(1 <= step <= self.steps, f"Steps go from 1 to {self.steps:,}; got {step}.")
        turn, run = self.stages.at(step), self.run_at(step)
        rows = np.arange(run.batch_size) if rows is None else np.asarray(rows)
        return self.batch_of(turn.task, turn.task_steps, rows, run)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.batch, range(1, self.steps + 1))

    def batch_of(self, task: str, number: int, rows: Indices, run: Run) -> Batch:
        id = list(self.tasks).index(task)
        mixtures = self._mixtures if run.seq_len == self.run.seq_len else self._long_mixtures
        parts = mixtures[task].batch(number, run.batch_size, rows)
        return join([to_batch(packed, self.heads, id, places) for packed, places in parts])

    def passes(self, task: str) -> float | None:
        if not (known := self._mixtures[task].rows_per_pass):
            return None
        steps = self.stages.steps_until(self.steps)[task]
        if not self.long_stage_run:
            return steps * self.run.batch_size / known
        short = self.stages.steps_until(self.stages.ends[-2])[task]
        long = (
            (steps - short)
            * self.long_stage_run.batch_size
            / self._long_mixtures[task].rows_per_pass
        )
        return short * self.run.batch_size / known + long

    def definition(self) -> dict[str, Any]:
        """Returns all that decides the run's result, which a resumed run must match."""
        run = self.run
        return {
            "corpus": [[corpus.fingerprint, weight] for corpus, weight in self.blend.items()],
            "steps": self.stages.planned,
            **run.definition(),
            "compare_parts": run.compare_parts,
            "long_rows": self.long_stage_run
            and [run.long_seq_len, run.long_share, self.long_stage_run.batch_size],
            "tasks": list(self.tasks),
            "stages": self.stages.stages,
            "patience": run.schedule.patience
            and [run.schedule.patience, run.schedule.least_gain, run.eval_every, run.eval_batches],
            "objectives": {name: asdict(objective) for name, objective in self.objectives.items()},
            "heads": {head.name: asdict(head) for head in self.heads},
        }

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

    def _plan(self, total: int) -> Stages:
        run, long_steps = (
            self.run,
            math.ceil(self.run.long_share * total) if self.long_stage_run else 0,
        )
        require(long_steps < total, "With LONG_SEQ_LEN, the run needs steps for both lengths.")
        steps, strategy = total - long_steps, run.schedule.strategy
        shares, arrival_share = self.task_set.shares, self.task_set.arrival_share
        if self.earlier:
            stages = Stages.extension([*self.earlier, *shares], len(self.earlier), steps)
        elif arrival_share is None:
            stages = Stages.plan(strategy, apportion(steps, shares, {}))
        elif strategy == "continual":
            stages = Stages.early_arrivals(
                apportion(steps, shares, self._caps(steps)), arrival_share
            )
        else:
            stages = Stages.plan(strategy, apportion(steps, shares, self._caps(steps)))
        return stages.expanded(self.task_set.groups).followed_by(long_steps)

    def _caps(self, steps: int) -> dict[str, int]:
        passes = self.run.schedule.repeat_cap * max(1, steps / self.steps_per_pass)
        return {
            name: int(passes * mixture.rows_per_pass / self.run.batch_size)
            for name, mixture in self._mixtures.items()
        }
