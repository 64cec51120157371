"""Attention that keeps packed examples apart.

Padding is segment 0 and attends to padding, so that no query is left without a key.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Heads = Float[Array, "rows length heads head_size"]
Segments = Int[Array, "rows length"]


def same_example(segments: Segments) -> Bool[Array, "rows 1 length length"]:
    return segments[:, None, :, None] == segments[:, None, None, :]


def masked_attention(
    q: Heads, k: Heads, v: Heads, mask: Bool[Array, "rows 1 length length"]
) -> Heads:
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return attention_by_head(q, k, v, mask).swapaxes(1, 2)


def attention_by_head(q: Array, k: Array, v: Array, mask: Array) -> Array:
    """For arrays laid out as [row, head, position, head_size]."""
    q = q / math.sqrt(q.shape[-1])
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=jnp.float32)
    weights = _softmax(jnp.where(mask, scores, -1e30))
    return jnp.einsum("bhqk,bhkd->bhqd", weights.astype(v.dtype), v)


@jax.custom_jvp
def _softmax(scores: Array) -> Array:
    return jax.nn.softmax(scores)


@_softmax.defjvp
def _softmax_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """From the weights alone, where autodiff would also keep and reread the exponentials."""
    weights = _softmax(*primals)
    return weights, weights * (tangents[0] - (weights * tangents[0]).sum(-1, keepdims=True))


def plain(q: Heads, k: Heads, v: Heads, segments: Segments) -> Heads:
    return masked_attention(q, k, v, same_example(segments))


def cudnn(q: Heads, k: Heads, v: Heads, segments: Segments) -> Heads:
    return jax.nn.dot_product_attention(
        q, k, v, mask=same_example(segments), implementation="cudnn"
    )


def splash(q: Heads, k: Heads, v: Heads, segments: Segments, interpret: bool = False) -> Heads:
    from jax.experimental.pallas.ops.tpu import splash_attention as library

    _, length, heads, size = q.shape
    block = math.gcd(length, 512)
    kernel = library.make_splash_mha_single_device(
        library.MultiHeadMask([library.FullMask((length, length))] * heads),
        block_sizes=library.BlockSizes(
            block_q=block,
            block_kv=block,
            block_q_dkv=block,
            block_kv_dkv=block,
            use_fused_bwd_kernel=True,
        ),
        interpret=interpret,
    )
    q, k, v = (x.swapaxes(1, 2) for x in (q / math.sqrt(size), k, v))
    out: Heads = jax.vmap(kernel)(q, k, v, library.SegmentIds(segments, segments))
    return out.swapaxes(1, 2)
