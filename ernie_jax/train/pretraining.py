"""Pre-training on our loop: the model, its goal and its compiled steps."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from ernie_jax.data.schema import Batch, Head
from ernie_jax.model import losses
from ernie_jax.model.backend import Backend
from ernie_jax.model.heads import Model
from ernie_jax.model.parameters import Blueprint, Parameters
from ernie_jax.train import mesh as meshes
from ernie_jax.train import step
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.trainer import Trainer


def goal_of(
    blueprint: Blueprint[Model],
    heads: Sequence[Head],
    backend: Backend,
    piece_counts: np.ndarray | None = None,
) -> step.Goal:
    def loss(
        parameters: Parameters, frozen: None, batch: Batch, totals: step.Scalars, key: Array
    ) -> tuple[Array, step.Scalars]:
        model = blueprint.bind(parameters)
        return losses.pretraining_loss(model, batch, totals, key, backend, piece_counts)

    return step.Goal(partial(losses.count_targets, heads), loss)


class Pretrainer(Trainer):
    def __init__(
        self,
        run: Run,
        heads: Sequence[Head],
        hardware: Hardware,
        mesh: meshes.AnyMesh,
        piece_counts: np.ndarray | None = None,
    ) -> None:
        """A sampled softmax draws by the corpus's `piece_counts`, or without them evenly."""
        super().__init__(run, heads, hardware, mesh, partial(goal_of, piece_counts=piece_counts))
        self._score = jax.jit(self._head_scores, compiler_options=hardware.compiler_options)

    def score(self, parameters: Parameters, batch: Batch) -> Any:
        """`batch` is whole on every host."""
        count = len(batch.tokens)
        mine = jax.tree.map(itemgetter(meshes.local_rows(self.mesh, count)), batch)
        return self._score(parameters, meshes.place_rows(mine, self.mesh, count))

    def _head_scores(self, parameters: Parameters, batch: Batch) -> Any:
        def of_rows(whole: Any, rows: Batch) -> dict[str, losses.Scores]:
            parameters, counts = whole
            model = self.blueprint.bind(parameters)
            return losses.head_scores(model, rows, counts, self.backend, None)

        of_all = meshes.summed_over_rows(of_rows, self.mesh)
        return of_all((parameters, self.goal.count(batch)), batch)
