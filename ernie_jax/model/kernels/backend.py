"""How the model is computed. No choice here changes what it computes."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxtyping import Array

from ernie_jax.model.kernels import activation, attention, norm


def _as_is(x: Array) -> Array:
    return x


@dataclass(frozen=True)
class Backend:
    """The defaults are the plain float32 path, against which the others are tested."""

    dtype: str = "float32"
    attention: Callable[..., Array] = attention.plain
    add_norm: Callable[..., Array] = norm.add_norm
    activate: Callable[..., Array] = activation.activate
    # These pin an array to its devices: states by their rows, and a table whole on each.
    place: Callable[[Array], Array] = _as_is
    replicate: Callable[[Array], Array] = _as_is
    # Recompute each layer in the backward pass, to save memory.
    remat: bool = False
