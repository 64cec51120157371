"""Attention that keeps packed examples apart.

Padding is segment 0 and attends to padding, so that no query is left without a key.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Heads = Float[Array, "rows length heads head_size"]
Segments = Int[Array, "rows length"]
Mask = Bool[Array, "rows 1 queries keys"]
MaskedKernel = Callable[[Heads, Heads, Heads, Mask], Heads]

# Longer rows are processed one block of queries at a time.
_LONGEST_DENSE = 512
_BLOCK_UNIT = 64


def same_example(segments: Segments) -> Bool[Array, "rows 1 length length"]:
    return segments[:, None, :, None] == segments[:, None, None, :]


def within(window: int | None, queries: Array, keys: Array) -> Bool[Array, "... queries keys"]:
    """Returns a mask of the query and key positions that are at most `window` apart."""
    distances = abs(queries[..., :, None] - keys[..., None, :])
    return distances <= window if window else jnp.ones_like(distances, bool)


def masked_attention(q: Heads, k: Heads, v: Heads, mask: Mask) -> Heads:
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return attention_by_head(q, k, v, mask).swapaxes(1, 2)


def attention_by_head(q: Array, k: Array, v: Array, mask: Array) -> Array:
    """Computes attention on arrays laid out as [row, head, position, head_size]."""
    q = q / math.sqrt(q.shape[-1])
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=jnp.float32)
    weights = _softmax(jnp.where(mask, scores, -1e30))
    return jnp.einsum("bhqk,bhkd->bhqd", weights.astype(v.dtype), v)


@jax.custom_jvp
def _softmax(scores: Array) -> Array:
    return jax.nn.softmax(scores)


@_softmax.defjvp
def _softmax_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Uses only the softmax's output. Autodiff would also save and reread the exponentials."""
    weights = _softmax(*primals)
    return weights, weights * (tangents[0] - (weights * tangents[0]).sum(-1, keepdims=True))


def plain(q: Heads, k: Heads, v: Heads, segments: Segments, window: int | None = None) -> Heads:
    return _in_blocks(masked_attention, q, k, v, segments, window)


def cudnn(q: Heads, k: Heads, v: Heads, segments: Segments, window: int | None = None) -> Heads:
    def kernel(q: Heads, k: Heads, v: Heads, mask: Mask) -> Heads:
        return jax.nn.dot_product_attention(q, k, v, mask=mask, implementation="cudnn")

    # cuDNN's own window, as JAX exposes it, looks only to the left.
    return _in_blocks(kernel, q, k, v, segments, window)


def _in_blocks(
    kernel: MaskedKernel, q: Heads, k: Heads, v: Heads, segments: Segments, window: int | None
) -> Heads:
    """Runs a kernel that takes a mask, without building a long row's full square mask."""
    length = q.shape[1]
    block = -(-window // _BLOCK_UNIT) * _BLOCK_UNIT if window else length
    if window and length > 3 * block:
        return _local(kernel, q, k, v, segments, window, block)
    if length > _LONGEST_DENSE:
        return _by_query_block(kernel, q, k, v, segments, window)
    mask, positions = same_example(segments), jnp.arange(length)
    return kernel(q, k, v, mask & within(window, positions, positions) if window else mask)


def _local(
    kernel: MaskedKernel, q: Heads, k: Heads, v: Heads, segments: Segments, window: int, block: int
) -> Heads:
    """Attends from each block of queries to its own and both adjacent blocks, as a short row."""
    rows, length = segments.shape

    def in_blocks(x: Array) -> Array:
        return _split(x, block).reshape(-1, block, *x.shape[2:])

    def with_neighbours(x: Array) -> Array:
        blocks = jnp.pad(_split(x, block), [(0, 0), (1, 1), *[(0, 0)] * (x.ndim - 1)])
        joined = jnp.concatenate([blocks[:, :-2], blocks[:, 1:-1], blocks[:, 2:]], 2)
        return joined.reshape(-1, 3 * block, *x.shape[2:])

    ids = segments + 1  # The padding around the row gets 0, which matches no example.
    in_window = within(window, block + jnp.arange(block), jnp.arange(3 * block))
    mask = (in_blocks(ids)[:, None, :, None] == with_neighbours(ids)[:, None, None, :]) & in_window
    out = kernel(in_blocks(q), with_neighbours(k), with_neighbours(v), mask)
    return out.reshape(rows, -1, *q.shape[2:])[:, :length]


def _by_query_block(
    kernel: MaskedKernel, q: Heads, k: Heads, v: Heads, segments: Segments, window: int | None
) -> Heads:
    """Attends one block of queries at a time. The backward pass recomputes each block's scores."""
    rows, length = segments.shape
    q, segments, positions = jnp.asarray(q), jnp.asarray(segments), jnp.arange(length)

    @jax.checkpoint
    def attend(queries: Int[Array, " block"]) -> Heads:
        mask = segments[:, None, queries, None] == segments[:, None, None, :]
        return kernel(q[:, queries], k, v, mask & within(window, queries, positions))

    out = jax.lax.map(attend, _split(positions[None], _LONGEST_DENSE // 2)[0])
    return out.swapaxes(0, 1).reshape(rows, -1, *q.shape[2:])[:, :length]


def _split(x: Array, block: int) -> Array:
    """Reshapes [row, position, ...] to [row, block, position, ...], padding with zeros."""
    padded = jnp.pad(x, [(0, 0), (0, -x.shape[1] % block), *[(0, 0)] * (x.ndim - 2)])
    return padded.reshape(len(x), -1, block, *x.shape[2:])


def splash(
    q: Heads,
    k: Heads,
    v: Heads,
    segments: Segments,
    window: int | None = None,
    interpret: bool = False,
) -> Heads:
    from jax.experimental.pallas.ops.tpu import splash_attention as library

    _, length, heads, size = q.shape
    # Splash skips blocks outside the window, so blocks should not be much wider than it.
    block, shape = math.gcd(length, 256 if window else 512), (length, length)
    mask = library.LocalMask(shape, (window, window), 0) if window else library.FullMask(shape)
    kernel = library.make_splash_mha_single_device(
        library.MultiHeadMask([mask] * heads),
        block_sizes=library.BlockSizes(
            block_q=block,
            block_kv=block,
            block_q_dkv=block,
            block_kv_dkv=block,
            # The fused backward pass keeps a gradient of all queries for each block of keys.
            use_fused_bwd_kernel=(fused := length <= _LONGEST_DENSE),
            block_q_dq=None if fused else block,
            block_kv_dq=None if fused else block,
        ),
        interpret=interpret,
    )
    q, k, v = (x.swapaxes(1, 2) for x in (q / math.sqrt(size), k, v))
    out: Heads = jax.vmap(kernel)(q, k, v, library.SegmentIds(segments, segments))
    return out.swapaxes(1, 2)
