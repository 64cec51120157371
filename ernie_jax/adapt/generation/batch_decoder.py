"""Decoding any number of sources, in batches of a few shapes, with the results in order."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from ernie_jax.adapt import shapes
from ernie_jax.adapt.generation.cache import Texts
from ernie_jax.adapt.inference import Engine
from ernie_jax.data.packing import Shape
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.model import Model
from ernie_jax.model.parameters import Parameters
from ernie_jax.train import mesh as meshes

_HYPOTHESES = {"cpu": 128, "gpu": 1024, "tpu": 1024}  # Per device and batch.


def padded(texts: Sequence[Sequence[int]], rows: int, length: int) -> Texts:
    tokens, lengths = np.zeros((rows, length), np.int32), np.zeros(rows, np.int32)
    for row, text in enumerate(texts):
        tokens[row, : len(text)], lengths[row] = text, len(text)
    return Texts(tokens, lengths)


class BatchDecoder:
    def __init__(
        self, decode: Callable[[Model, tuple[Texts, Any], Backend], Any], beams: int, engine: Engine
    ) -> None:
        """`decode` takes a batch of padded sources and their extra inputs."""
        self._engine, self._max_length = engine, engine.run.seq_len
        self.max_rows = max(1, _HYPOTHESES[engine.hardware.platform] // beams)
        self._write = engine.compile(decode, self._max_length)
        self._buckets = shapes.Buckets()

    def __call__(
        self, weights: Parameters, sources: Sequence[Sequence[int]], extras: Any
    ) -> list[Any]:
        """Returns a result for each source. `extras` is a pytree with a row for each source."""
        order = sorted(range(len(sources)), key=lambda n: -len(sources[n]))
        rows = shapes.batch_rows(len(order), meshes.row_parts(self._engine.mesh), self.max_rows)

        def build(start: int) -> tuple[Texts, Any]:
            indices = order[start : start + rows]
            length = shapes.source_length(len(sources[indices[0]]), self._max_length)
            shape = self._buckets.choose(Shape(rows, length, 1))
            batch_extras = jax.tree.map(itemgetter(np.resize(indices, shape.rows)), extras)
            return padded([sources[n] for n in indices], shape.rows, shape.length), batch_extras

        results: list[Any] = [None] * len(sources)
        starts = range(0, len(order), rows)
        batches = self._engine.map_batches(self._write, weights, build, starts)
        for start, outputs in zip(starts, batches, strict=True):
            for row, number in enumerate(order[start : start + rows]):
                results[number] = jax.tree.map(itemgetter(row), outputs)
        return results
