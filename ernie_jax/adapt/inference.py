"""Running the model over windows, packed for speed, with the results in the windows' order."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from ernie_jax.adapt import packing
from ernie_jax.adapt.packing import Placed, Shape
from ernie_jax.adapt.windows import Window
from ernie_jax.ahead import ahead
from ernie_jax.data.schema import Batch
from ernie_jax.model.backend import Backend
from ernie_jax.model.heads import Model
from ernie_jax.model.parameters import Blueprint, Parameters
from ernie_jax.train import mesh as meshes
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.trainer import backend_for

# Tokens a device: a CPU's arrays should stay in its cache, and an accelerator should be full.
_TOKENS = {"cpu": 1024, "gpu": 32768, "tpu": 32768}
_BATCHES_AHEAD = 4


class Engine(NamedTuple):
    """A model without its weights, and where it runs."""

    blueprint: Blueprint[Model]
    run: Run
    hardware: Hardware
    mesh: meshes.AnyMesh

    def compile(self, compute: Callable[[Model, Any, Backend], Any], length: int) -> Any:
        """To a function of the weights and a batch, whose rows are `length` long."""
        _, backend = backend_for(replace(self.run, seq_len=length), self.hardware, self.mesh)

        def of_rows(parameters: Parameters, batch: Any) -> Any:
            return compute(self.blueprint.bind(parameters), batch, backend)

        of_all = meshes.mapped_over_rows(of_rows, self.mesh)
        return jax.jit(of_all, compiler_options=self.hardware.compiler_options)

    def batch_rows(self, count: int, most: int) -> int:
        """For `count` rows in all, with at `most` so many on a device."""
        devices = meshes.row_parts(self.mesh)
        return devices * max(1, min(most, power_of_two(-(-count // devices))))


def power_of_two(least: int) -> int:
    """Sizes are rounded up to these, since each new shape is compiled."""
    return 1 << (least - 1).bit_length()


class Inference:
    def __init__(
        self, compute: Callable[[Model, Batch, Backend], Array], by_token: bool, engine: Engine
    ) -> None:
        """`compute` gives a vector for each window of a row, or else `by_token`."""
        self._by_token, self._engine = by_token, engine
        self._shapes: list[Shape] = []
        self._compiled = cache(partial(engine.compile, compute))

    def __call__(self, parameters: Parameters, windows: Sequence[Window]) -> Any:
        """An array with a row for each window, or by token a list with an array for each."""
        windows = [window._replace(label=0) for window in windows]
        lengths = [len(window.tokens) for window in windows]
        length = packing.row_length(lengths, self._engine.hardware.platform)
        rows = packing.pack(lengths, np.argsort(lengths)[::-1].tolist(), length)
        shape = self._shape(rows, length)

        def start(at: int) -> tuple[Placed, Array]:
            placed = packing.place(windows, rows[at : at + shape.rows], shape)
            batch = meshes.place_rows(placed.batch, self._engine.mesh, shape.rows)
            return placed, self._compiled(shape.length)(parameters, batch)

        results: list[Any] = [None] * len(windows)
        with closing(ahead(start, range(0, len(rows), shape.rows), _BATCHES_AHEAD, 1)) as batches:
            for placed, outputs in batches:
                flat = np.asarray(outputs).reshape(-1, outputs.shape[-1])
                ends = np.cumsum([lengths[window] for window in placed.windows])
                found: Any = (
                    np.split(flat[placed.positions], ends[:-1])
                    if self._by_token
                    else flat[placed.slots]
                )
                for window, result in zip(placed.windows, found, strict=True):
                    results[window] = result
        return results if self._by_token else np.stack(results)

    def _shape(self, rows: packing.Rows, length: int) -> Shape:
        """An earlier one if it will do, since each new shape is compiled."""
        slots = packing.slots_for(rows)
        for shape in self._shapes:
            if shape.length >= length and shape.slots >= slots:
                return shape
        most = _TOKENS[self._engine.hardware.platform] // length
        self._shapes.append(Shape(self._engine.batch_rows(len(rows), most), length, slots))
        return self._shapes[-1]
