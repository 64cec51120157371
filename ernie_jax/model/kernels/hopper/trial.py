"""A check of the attention kernel on the local GPU, before a run depends on it.

Users' CUDA compilers differ, and other forms of this kernel have been compiled to wrong values
without any error.
"""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ernie_jax.model.kernels import attention
from ernie_jax.model.kernels.hopper.attention import HEAD_SIZE, attend

_TOLERANCE = 0.02  # bfloat16 rounding alone gives a tenth of this error.


@cache
def is_correct(length: int, heads: int) -> bool:
    generator = np.random.default_rng(0)
    # The rows hold from one example to dozens.
    starts = generator.random((4, length)) < np.array([[0], [0.005], [0.02], [0.1]])
    arrays = generator.standard_normal((4, *starts.shape, heads, HEAD_SIZE), np.float32)
    errors = _errors(arrays.astype(jnp.bfloat16), starts.cumsum(1, np.int32))
    return bool((np.asarray(errors) < _TOLERANCE).all())


@jax.jit
def _errors(arrays: Array, segments: Array) -> Array:
    """Returns the kernel's relative error in the output and in each gradient."""
    results = []
    for function, dtype in ((attend, jnp.bfloat16), (attention.plain, jnp.float32)):
        *inputs, d_out = arrays.astype(dtype)
        out, pullback = jax.vjp(partial(function, segments=segments), *inputs)
        results.append(jnp.stack([out, *pullback(d_out)]).astype(jnp.float32).reshape(4, -1))
    actual, expected = results
    ratios: Array = jnp.linalg.norm(actual - expected, axis=1) / jnp.linalg.norm(expected, axis=1)
    return ratios
