"""A model's weights as a flat dictionary by name, such as `encoder.layers.0.query.kernel`.

Optimizers, sharding rules, checkpoints and exports all work on this form.
"""

import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

Parameters = dict[str, Any]
Module = TypeVar("Module", bound=nnx.Module)


class ModelDef(Generic[Module]):
    """A module without its values."""

    def __init__(self, build: Callable[[], Module]) -> None:
        self._graph, state = nnx.split(nnx.eval_shape(build))
        leaves, self._tree = jax.tree.flatten(state)
        names = [".".join(map(str, path)) for path, _ in nnx.to_flat_state(state)]
        self.shapes: Parameters = dict(zip(names, leaves, strict=True))

    def bind(self, parameters: Mapping[str, Any]) -> Module:
        state = jax.tree.unflatten(self._tree, [parameters[name] for name in self.shapes])
        module: Module = nnx.merge(self._graph, state)
        return module


def part_of(name: str) -> str:
    """The part that trains or rests as one: the encoder, the pooler, or one head."""
    return ".".join(name.split(".")[: 2 if name.startswith("heads.") else 1])


def initialize(
    shapes: Parameters, seed: int, scale: float, given: Parameters | None = None
) -> Parameters:
    """A weight not `given` depends only on the seed and its name, not on the other heads."""

    def draw(name: str) -> Any:
        if given and name in given:
            return place(given[name], shapes[name].sharding)
        # On the host, since compiling a generator for each shape takes longer than drawing.
        generator = np.random.default_rng([seed % 2**64, zlib.crc32(name.encode())])
        normal = partial(generator.standard_normal, dtype=np.float32)
        return place(_initial_value(name, shapes[name].shape, scale, normal), shapes[name].sharding)

    with ThreadPoolExecutor(8) as pool:
        return dict(zip(shapes, pool.map(draw, shapes), strict=True))


def randomize(module: nnx.Module, scale: float, rngs: nnx.Rngs | None) -> None:
    """Gives a new module its starting weights from `rngs`, by the same rule as `initialize`."""
    if rngs is None:
        return
    for path, node in nnx.iter_graph(module):
        if isinstance(node, nnx.Param):
            normal = partial(jax.random.normal, rngs.params())
            node[...] = jnp.asarray(_initial_value(str(path[-1]), node.shape, scale, normal))


def _initial_value(name: str, shape: Any, scale: float, normal: Callable[..., Any]) -> Any:
    """Norms' scales are ones, biases are zeros, and matrices are normal."""
    if len(shape) == 1:
        return np.full(shape, name.endswith("scale"), np.float32)
    return scale * normal(shape)


def place(values: np.ndarray, sharding: Any) -> Any:
    """Always a copy, since the step overwrites it. Every host must give the same values."""
    if sharding is None:
        return jnp.array(values)
    # `device_put` would first compare the values among all hosts.
    return jax.make_array_from_callback(values.shape, sharding, lambda part: np.array(values[part]))
