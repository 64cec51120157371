"""How the model is computed. No choice here changes what it computes."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxtyping import Array

from ernie_jax.model import attention, norm


def _as_is(x: Array) -> Array:
    return x


@dataclass(frozen=True)
class Backend:
    """The defaults are the plain float32 path, against which the others are tested."""

    dtype: str = "float32"
    attention: Callable[..., Array] = attention.plain
    add_norm: Callable[..., Array] = norm.add_norm
    # Pins an array of states to its devices.
    place: Callable[[Array], Array] = _as_is
    # Recompute each layer in the backward pass, to save memory.
    remat: bool = False
