"""Running the model over windows, packed for speed, with the results in the windows' order."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from ernie_jax.adapt import batching, shapes
from ernie_jax.adapt.windows import Window
from ernie_jax.data import packing
from ernie_jax.data.packing import Shape
from ernie_jax.data.schema import Batch
from ernie_jax.io.prefetch import prefetch
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.model import Model
from ernie_jax.model.parameters import ModelDef, Parameters
from ernie_jax.train import mesh as meshes
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.trainer import backend_for

# Tokens per device: a CPU's arrays should stay in its cache, and an accelerator should be full.
_TOKENS_PER_DEVICE = {"cpu": 1024, "gpu": 32768, "tpu": 32768}
_PREFETCHED_BATCHES = 4


class Engine(NamedTuple):
    """A model's structure, without weights, and the devices on which it runs."""

    model_def: ModelDef[Model]
    run: Run
    hardware: Hardware
    mesh: meshes.AnyMesh

    def compile(self, compute: Callable[[Model, Any, Backend], Any], length: int) -> Any:
        """Compiles `compute` into a function of the weights and a batch of this row length."""
        _, backend = backend_for(replace(self.run, seq_len=length), self.hardware, self.mesh)

        def on_shard(parameters: Parameters, batch: Any) -> Any:
            return compute(self.model_def.bind(parameters), batch, backend)

        sharded = meshes.mapped_over_rows(on_shard, self.mesh)
        return jax.jit(sharded, compiler_options=self.hardware.compiler_options)

    def map_batches(
        self,
        compiled: Callable[[Parameters, Any], Any],
        weights: Parameters,
        build: Callable[[int], Any],
        starts: range,
    ) -> Iterator[Any]:
        """Yields the results for each batch `build(start)`, while the next ones are prefetched."""

        def dispatch(start: int) -> Any:
            return compiled(weights, meshes.place_rows(build(start), self.mesh))

        if len(starts) == 1:  # Starting a thread would take longer than one short text does.
            yield jax.device_get(dispatch(starts[0]))
            return
        with closing(prefetch(dispatch, starts, _PREFETCHED_BATCHES, 1)) as results:
            yield from map(jax.device_get, results)


class Inference:
    """Runs a function over packed windows, and reuses compiled shapes from call to call."""

    def __init__(
        self, compute: Callable[[Model, Batch, Backend], Array], by_token: bool, engine: Engine
    ) -> None:
        """`compute` returns a vector for each window or, with `by_token`, for each token."""
        self._by_token, self._engine, self._buckets = by_token, engine, shapes.Buckets()
        self._compiled = cache(partial(engine.compile, compute))

    def __call__(self, weights: Parameters, windows: Sequence[Window]) -> Any:
        """Returns an array with a row per window or, with `by_token`, an array per window."""
        engine, windows = self._engine, [window._replace(label=0) for window in windows]
        lengths = [len(window.tokens) for window in windows]
        length = shapes.row_length(lengths, engine.hardware.platform)
        rows = packing.best_fit(lengths, np.argsort(lengths)[::-1].tolist(), length)
        max_rows = _TOKENS_PER_DEVICE[engine.hardware.platform] // length
        count = shapes.batch_rows(len(rows), meshes.row_parts(engine.mesh), max_rows)
        shape = self._buckets.choose(Shape(count, length, shapes.slots_for(rows)))

        def build(start: int) -> Batch:
            return batching.to_batch(windows, rows[start : start + shape.rows], shape)

        results: list[Any] = [None] * len(windows)
        starts = range(0, len(rows), shape.rows)
        batches = engine.map_batches(self._compiled(shape.length), weights, build, starts)
        for start, outputs in zip(starts, batches, strict=True):
            packed, flat = rows[start : start + shape.rows], outputs.reshape(-1, outputs.shape[-1])
            layout = batching.layout_of(windows, packed, shape)
            unpacked: Any = (
                np.split(flat[layout.token_index], layout.lengths.cumsum()[:-1])
                if self._by_token
                else flat[layout.slot_index]
            )
            for number, result in zip(itertools.chain(*packed), unpacked, strict=True):
                results[number] = result
        return results if self._by_token else np.stack(results)
