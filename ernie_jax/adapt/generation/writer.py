"""Decoding any number of sources, in batches of a few shapes, with the results in order."""

from collections.abc import Callable, Sequence
from contextlib import closing
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from ernie_jax.adapt.generation.cache import Texts
from ernie_jax.adapt.inference import Engine, power_of_two
from ernie_jax.ahead import ahead
from ernie_jax.model.backend import Backend
from ernie_jax.model.heads import Model
from ernie_jax.model.parameters import Parameters
from ernie_jax.train import mesh as meshes

_HYPOTHESES = {"cpu": 128, "gpu": 1024, "tpu": 1024}  # On a device at a time.
_SHORTEST = 32


def padded(texts: Sequence[Sequence[int]], rows: int, length: int) -> Texts:
    tokens, lengths = np.zeros((rows, length), np.int32), np.zeros(rows, np.int32)
    for row, text in enumerate(texts):
        tokens[row, : len(text)], lengths[row] = text, len(text)
    return Texts(tokens, lengths)


class Writer:
    def __init__(
        self, write: Callable[[Model, tuple[Texts, Any], Backend], Any], beams: int, engine: Engine
    ) -> None:
        """`write` takes padded sources, with whatever else each comes with."""
        self._engine, self._longest = engine, engine.run.seq_len
        self.most_rows = max(1, _HYPOTHESES[engine.hardware.platform] // beams)
        self._write = engine.compile(write, self._longest)
        self._shapes: list[tuple[int, int]] = []

    def __call__(
        self, weights: Parameters, sources: Sequence[Sequence[int]], more: Any
    ) -> list[Any]:
        """`more` is a tree of arrays, with a row for each source."""
        order = sorted(range(len(sources)), key=lambda n: -len(sources[n]))
        rows = self._engine.batch_rows(len(order), self.most_rows)

        def start(at: int) -> tuple[list[int], Any]:
            some = order[at : at + rows]
            shape = self._shape(rows, len(sources[some[0]]))
            beside = jax.tree.map(itemgetter(np.resize(some, shape[0])), more)
            batch = padded([sources[n] for n in some], *shape), beside
            placed = meshes.place_rows(batch, self._engine.mesh, shape[0])
            return some, self._write(weights, placed)

        results: list[Any] = [None] * len(sources)
        with closing(ahead(start, range(0, len(order), rows), 2, 1)) as batches:
            for some, found in batches:
                found = jax.device_get(found)
                for row, number in enumerate(some):
                    results[number] = jax.tree.map(itemgetter(row), found)
        return results

    def _shape(self, rows: int, length: int) -> tuple[int, int]:
        """An earlier one if it is not far too large, since each new shape is compiled."""
        length = min(self._longest, max(_SHORTEST, power_of_two(length)))
        for shape in self._shapes:
            if rows <= shape[0] <= 4 * rows and length <= shape[1] <= 2 * length:
                return shape
        self._shapes.append((rows, length))
        return rows, length
