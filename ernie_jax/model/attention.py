"""Attention that keeps packed examples apart, and the choice of kernel.

Padding is segment 0 and attends to padding, so that no query is left without a key.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ernie_jax.errors import UserError

Heads = Float[Array, "rows length heads head_size"]
Segments = Int[Array, "rows length"]


class Setting(NamedTuple):
    """What a kernel may depend on."""

    platform: str
    capability: float  # A CUDA device's compute capability, else 0.
    dtype: str
    length: int
    head_size: int


@dataclass(frozen=True)
class Kernel:
    name: str
    attend: Callable[[Heads, Heads, Heads, Segments], Heads]
    # Why it cannot serve a setting, if it cannot.
    objection: Callable[[Setting], str | None]


def same_example(segments: Segments) -> Bool[Array, "rows 1 length length"]:
    return segments[:, None, :, None] == segments[:, None, None, :]


def masked_attention(
    q: Heads, k: Heads, v: Heads, mask: Bool[Array, "rows 1 length length"]
) -> Heads:
    q, k, v = (x.swapaxes(1, 2) for x in (q / math.sqrt(q.shape[-1]), k, v))
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=jnp.float32)
    weights = jax.nn.softmax(jnp.where(mask, scores, -1e30))
    return jnp.einsum("bhqk,bhkd->bhqd", weights.astype(v.dtype), v).swapaxes(1, 2)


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


def _cudnn_objection(setting: Setting) -> str | None:
    if setting.capability < 8:
        return "it needs an NVIDIA GPU, Ampere or newer"
    if setting.dtype != "bfloat16":
        return "it needs bfloat16"
    if setting.head_size % 8 or setting.head_size > 128 or setting.length % 2:
        return "it needs an even SEQ_LEN and a head size of 8, 16, ... 128"
    return None


def _splash_objection(setting: Setting) -> str | None:
    if setting.platform != "tpu":
        return "it needs a TPU"
    return "it needs SEQ_LEN to be a multiple of 128" if setting.length % 128 else None


# Fastest first.
KERNELS = (
    Kernel("cudnn", cudnn, _cudnn_objection),
    Kernel("splash", splash, _splash_objection),
    Kernel("xla", plain, lambda setting: None),
)


def choose(setting: Setting, name: str | None = None) -> Kernel:
    """The fastest kernel that serves the setting, or the one named."""
    if name is None:
        return next(kernel for kernel in KERNELS if not kernel.objection(setting))
    kernels = {kernel.name: kernel for kernel in KERNELS}
    if name not in kernels:
        raise UserError(f"There is no attention kernel {name!r}; choose from {', '.join(kernels)}.")
    if objection := kernels[name].objection(setting):
        raise UserError(f"The attention kernel {name} cannot be used here: {objection}.")
    return kernels[name]
