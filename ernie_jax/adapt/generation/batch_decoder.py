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

_HYPOTHESES = {"cpu": 128, "gpu": 1024, "tpu": 1024}  # On a device at a time.


def padded(texts: Sequence[Sequence[int]], rows: int, length: int) -> Texts:
    tokens, lengths = np.zeros((rows, length), np.int32), np.zeros(rows, np.int32)
    for row, text in enumerate(texts):
        tokens[row, : len(text)], lengths[row] = text, len(text)
    return Texts(tokens, lengths)


class BatchDecoder:
    def __init__(
        self, write: Callable[[Model, tuple[Texts, Any], Backend], Any], beams: int, engine: Engine
    ) -> None:
        """`write` takes padded sources, with whatever else each comes with."""
        self._engine, self._longest = engine, engine.run.seq_len
        self.most_rows = max(1, _HYPOTHESES[engine.hardware.platform] // beams)
        self._write = engine.compile(write, self._longest)
        self._buckets = shapes.Buckets()

    def __call__(
        self, weights: Parameters, sources: Sequence[Sequence[int]], more: Any
    ) -> list[Any]:
        """`more` is a tree of arrays, with a row for each source."""
        order = sorted(range(len(sources)), key=lambda n: -len(sources[n]))
        rows = shapes.batch_rows(len(order), meshes.row_parts(self._engine.mesh), self.most_rows)

        def build(start: int) -> tuple[Texts, Any]:
            some = order[start : start + rows]
            length = shapes.source_length(len(sources[some[0]]), self._longest)
            shape = self._buckets.choose(Shape(rows, length, 1))
            beside = jax.tree.map(itemgetter(np.resize(some, shape.rows)), more)
            return padded([sources[n] for n in some], shape.rows, shape.length), beside

        results: list[Any] = [None] * len(sources)
        starts = range(0, len(order), rows)
        batches = self._engine.map_batches(self._write, weights, build, starts)
        for start, found in zip(starts, batches, strict=True):
            for row, number in enumerate(order[start : start + rows]):
                results[number] = jax.tree.map(itemgetter(row), found)
        return results
