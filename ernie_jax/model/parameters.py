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
    """A module's structure and weight shapes, to which `bind` attaches values."""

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
    """Returns the part that a weight is trained or skipped with: encoder, pooler or one head."""
    return ".".join(name.split(".")[: 2 if name.startswith("heads.") else 1])


def initialize(
    shapes: Parameters, seed: int, scale: float, given: Parameters | None = None
) -> Parameters:
    """Returns initial weights. One not in `given` depends only on the seed and its own name."""

    def draw(name: str) -> Any:
        if given and name in given:
            return place(given[name], shapes[name].sharding)
        # NumPy is used, since compiling a JAX generator for each shape takes longer than drawing.
        generator = np.random.default_rng([seed % 2**64, zlib.crc32(name.encode())])
        normal = partial(generator.standard_normal, dtype=np.float32)
        return place(_initial_value(name, shapes[name].shape, scale, normal), shapes[name].sharding)

    with ThreadPoolExecutor(8) as pool:
        return dict(zip(shapes, pool.map(draw, shapes), strict=True))


def randomize(module: nnx.Module, scale: float, rngs: nnx.Rngs | None) -> None:
    """Initializes a new module's weights from `rngs`, by the same rule as `initialize`."""
    if rngs is None:
        return
    for path, node in nnx.iter_graph(module):
        if isinstance(node, nnx.Param):
            normal = partial(jax.random.normal, rngs.params())
            node[...] = jnp.asarray(_initial_value(str(path[-1]), node.shape, scale, normal))


def _initial_value(name: str, shape: Any, scale: float, normal: Callable[..., Any]) -> Any:
    """Returns ones for a norm's scale, zeros for a bias, and normal samples for a matrix."""
    if len(shape) == 1:
        return np.full(shape, name.endswith("scale"), np.float32)
    return scale * normal(shape)


def place(values: np.ndarray, sharding: Any) -> Any:
    """Copies values to the devices, since the step overwrites them. Hosts pass equal values."""
    if sharding is None:
        return jnp.array(values)
    # `device_put` would first compare the values among all hosts.
    return jax.make_array_from_callback(values.shape, sharding, lambda part: np.array(values[part]))
