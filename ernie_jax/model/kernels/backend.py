"""The precision, kernels and sharding of a forward pass. None changes what is computed."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxtyping import Array

from ernie_jax.model.kernels import activation, attention, norm


def _identity(x: Array) -> Array:
    return x


@dataclass(frozen=True)
class Backend:
    """The defaults are the plain float32 path, against which the others are tested."""

    dtype: str = "float32"
    attention: Callable[..., Array] = attention.plain
    add_norm: Callable[..., Array] = norm.add_norm
    activate: Callable[..., Array] = activation.activate
    # Sharding constraints: `place` shards states by row, and `replicate` copies to each device.
    place: Callable[[Array], Array] = _identity
    replicate: Callable[[Array], Array] = _identity
    # Recompute each layer in the backward pass, to save memory.
    remat: bool = False
