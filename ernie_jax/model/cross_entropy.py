"""Softmax cross-entropy with a hand-written gradient."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ernie_jax.data.schema import UNSCORED


@jax.custom_vjp
def cross_entropy(logits: Float[Array, "... classes"], labels: Int[Array, "..."]) -> Array:
    """Sums the loss over scored labels. The gradient takes one pass; autodiff's takes several."""
    return _cross_entropy(logits, labels)[0]


def _cross_entropy(logits: Array, labels: Array) -> tuple[Array, Any]:
    log_sum = jax.nn.logsumexp(logits.astype(jnp.float32), -1)
    label_logits = jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]
    return jnp.where(labels != UNSCORED, log_sum - label_logits, 0).sum(), (logits, log_sum, labels)


def _cross_entropy_gradient(saved: Any, cotangent: Array) -> tuple[Array, None]:
    logits, log_sum, labels = saved
    error = jnp.exp(logits - log_sum[..., None]) - jax.nn.one_hot(labels, logits.shape[-1])
    weight = jnp.where(labels != UNSCORED, cotangent, 0)
    return (error * weight[..., None]).astype(logits.dtype), None


cross_entropy.defvjp(_cross_entropy, _cross_entropy_gradient)
