"""Prompt-MAML: a prompt that does well on each task after one step on a few of its examples."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ernie_jax.adapt import batching, shapes
from ernie_jax.adapt.epochs import DEFAULT_EPOCHS, Budget, Plan
from ernie_jax.adapt.prompts.soft import Prompted
from ernie_jax.adapt.prompts.virtual_tokens import VIRTUAL_TOKENS
from ernie_jax.adapt.windows import Window
from ernie_jax.corpus.hashing import key_of, permutation
from ernie_jax.data import packing
from ernie_jax.data.packing import Shape
from ernie_jax.data.schema import Batch, Head
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.model import Model
from ernie_jax.model.parameters import ModelDef, Parameters
from ernie_jax.train.step import LossFunction, Scalars

Episode = tuple[Batch, Batch]  # Support and query batches, with a leading axis of task groups.


@dataclass(frozen=True)
class MetaPrompted(Prompted):
    """Each task reads its own copy of the prompt, so that one packed pass adapts them all."""

    inner_rate: float
    examples: int
    first_order: bool
    tasks: int

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        # The fused kernels cannot be differentiated twice.
        return super().defaults() | {"Layout.attention": "xla"}

    def loss_fn(
        self, model_def: ModelDef[Model], heads: Sequence[Head], backend: Backend
    ) -> LossFunction:
        def mean_losses(frozen: Parameters, prompts: Array, batch: Batch) -> Array:
            """Returns the sum of the tasks' mean losses."""
            model = model_def.bind(frozen | {VIRTUAL_TOKENS: prompts})
            return self.loss(self.logits(model, batch, backend), batch) / self.examples

        def loss(
            trained: Parameters, frozen: Parameters, episode: Episode, totals: Scalars, key: Array
        ) -> tuple[Array, Scalars]:
            def adapted_loss(support: Batch, query: Batch) -> Array:
                prompts = jnp.tile(trained[VIRTUAL_TOKENS], (self.tasks, 1))
                start = jax.lax.stop_gradient(prompts) if self.first_order else prompts
                gradient = jax.grad(mean_losses, 1)(frozen, start, support)
                return mean_losses(frozen, prompts - self.inner_rate * gradient, query)

            tokens = episode[0].real.sum() + episode[1].real.sum()
            return jax.vmap(adapted_loss)(*episode).sum() / self.tasks, {"tokens": tokens}

        return LossFunction(lambda episode: {}, loss)

    def plan(self, windows: Sequence[Window], budget: Budget) -> Plan:
        """Plans the episodes. A window's `task` selects its copy of the prompt."""
        shifted = [
            w._replace(tokens=[id - w.task * self.length if id < 0 else id for id in w.tokens])
            for w in windows
        ]
        lengths, unit = [len(window.tokens) for window in shifted], budget.unit
        length = shapes.row_length(lengths, budget.platform)
        per_epoch = -(-len(shifted) // (2 * self.examples * self.tasks))
        steps = budget.steps or per_epoch * (budget.epochs or DEFAULT_EPOCHS)
        drawn = self._draw(shifted, steps, budget.seed)

        def rows(step: int, half: int, group: int) -> packing.Packed:
            chosen = drawn[group::unit, step - 1, half].ravel().tolist()
            return packing.best_fit(lengths, sorted(chosen, key=lambda n: -lengths[n]), length)

        grid = list(itertools.product(range(1, steps + 1), (0, 1), range(min(unit, self.tasks))))
        sizes = [(len(p), shapes.slots_for(p)) for p in itertools.starmap(rows, grid)]
        max_rows, slots = np.max(sizes, 0).tolist()
        shape = Shape(max_rows, length, slots)

        def half_of(step: int, half: int) -> Batch:
            groups = (batching.to_batch(shifted, rows(step, half, n), shape) for n in range(unit))
            stacked: Batch = jax.tree.map(lambda *parts: np.stack(parts), *groups)
            return stacked

        ends = [*range(per_epoch, steps, per_epoch), steps]
        return Plan(ends, unit, length, lambda step: (half_of(step, 0), half_of(step, 1)))

    def _draw(self, windows: Sequence[Window], steps: int, seed: int) -> np.ndarray:
        """Draws indices [task, step, half, example], cycling with no repeat within a step."""
        tasks, size, drawn = np.array([window.task for window in windows]), 2 * self.examples, []
        for task in range(self.tasks):
            members = np.flatnonzero(tasks == task)
            per_pass = len(members) // size
            passes = (
                members[permutation(key_of(seed, "task", task, n), len(members))][: per_pass * size]
                for n in range(-(-steps // per_pass))
            )
            drawn.append(np.concatenate(list(passes))[: steps * size])
        return np.reshape(drawn, (self.tasks, steps, 2, self.examples))
