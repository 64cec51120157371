"""Held-out loss and accuracy for each head, beside those of a trivial baseline."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from ernie_jax.corpus.store import TRAIN, VALIDATION
from ernie_jax.data.batching import to_batch
from ernie_jax.data.schema import Batch, Head
from ernie_jax.model.parameters import Parameters
from ernie_jax.train import mesh
from ernie_jax.train.baselines import Baseline, interval, majority_baseline
from ernie_jax.train.curriculum import Curriculum
from ernie_jax.train.trainer import Trainer

Report = dict[str, dict[str, float]]  # Scores by head.
# A row has few sentence-level targets, so a run's last step scores so many times more of them.
MORE_AT_THE_END = 6
_SAMPLE_TOKENS = 2**19  # Of training text, for a guesser to count.


class HeldOut(NamedTuple):
    """Fixed batches of one task, and a baseline for each head that is scored on them."""

    batches: Sequence[Batch]
    last_batches: Sequence[Batch]  # For a run's last step.
    baselines: Mapping[Head, Baseline]


class Evaluator:
    def __init__(self, curriculum: Curriculum, trainer: Trainer, more_at_the_end: int = 1) -> None:
        self._trainer = trainer
        self._sets = _held_out_sets(curriculum, trainer.microbatches, more_at_the_end)
        self._score = jax.jit(self._head_scores, compiler_options=trainer.hardware.compiler_options)

    def __call__(self, parameters: Parameters, is_last: bool = False) -> Report:
        report = {}
        for usual, last, baselines in self._sets:
            batches = last if is_last else usual
            scores = jax.device_get([self._score(parameters, self._place(b)) for b in batches])
            for head, baseline in baselines.items():
                if not (trivial := baseline.score(batches)):
                    continue
                own = (score[head.name] for score in scores)
                total = jax.tree.map(lambda *parts: np.sum(parts, 0, float), *own)
                if total.class_counts is not None:
                    trivial = majority_baseline(total.class_counts)
                loss, accuracy = (float(sum / trivial["targets"]) for sum in total[:2])
                low, high = interval(accuracy, trivial["targets"])
                found = {"accuracy": accuracy, "accuracy_low": low, "accuracy_high": high}
                report[head.name] = {"loss": loss, **found, **trivial}
        return report

    def _place(self, batch: Batch) -> Any:
        """Puts this host's rows on its devices. Every host has the whole held-out batch."""
        grid, count = self._trainer.mesh, len(batch.tokens)
        own = jax.tree.map(itemgetter(mesh.local_rows(grid, count)), batch)
        return mesh.place_rows(own, grid, count)

    def _head_scores(self, parameters: Parameters, batch: Batch) -> Any:
        trainer = self._trainer

        def of_rows(shared: Any, rows: Batch) -> Any:
            parameters, counts = shared
            return trainer.model_def.bind(parameters).scores(rows, counts, trainer.backend)

        shared = parameters, trainer.loss_fn.count(batch)
        return mesh.summed_over_rows(of_rows, trainer.mesh)(shared, batch)


def _held_out_sets(curriculum: Curriculum, microbatches: int, more: int) -> list[HeldOut]:
    """Builds the held-out batches. Each head is scored on the task that introduced it."""
    run, heads, sets = curriculum.run, curriculum.heads, []
    size, rows = run.batch_size // microbatches, np.arange(max(1, _SAMPLE_TOKENS // run.seq_len))
    waiting = {head.name: head for head in heads}
    # These examples do not follow the seed, so that runs compare.
    train, held_out = (
        curriculum.task_set.open(split, run.seq_len, 0) for split in (TRAIN, VALIDATION)
    )
    for id, (name, mixture) in enumerate(held_out.items()):
        own = [waiting.pop(part) for part in name.split("+") if part in waiting]
        counts = [run.eval_batches]
        if more > 1 and any(head.level == "sentence" for head in own):
            counts.append(more * run.eval_batches)
        usual, *last = (
            [
                to_batch(b, heads, id, np.arange(size))
                for b in mixture.one_pass(size, n, microbatches)
            ]
            for n in (counts if own else [0])
        )
        if usual:
            # A plain seqio task, whose size is unknown, is slow to read.
            count = len(rows) if train[name].rows_per_pass else max(1, len(rows) // 8)
            parts = train[name].batch(0, count, rows[:count])
            sample = [to_batch(part, own, id, places) for part, places in parts]
            baselines = {head: Baseline(head, sample) for head in own}
            sets.append(HeldOut(usual, last[0] if last else usual, baselines))
    return sets
