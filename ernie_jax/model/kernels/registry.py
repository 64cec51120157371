"""The attention kernels, and the hardware and shapes that each supports."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jaxtyping import Array

from ernie_jax.errors import UserError
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.kernels import attention


class Setting(NamedTuple):
    """The hardware and shapes that decide whether a kernel can be used."""

    platform: str
    capability: float  # A CUDA device's compute capability, else 0.
    dtype: str
    length: int
    encoder: EncoderConfig


@dataclass(frozen=True)
class Kernel:
    name: str
    attend: Callable[..., Array]
    # Returns why the kernel does not support a setting, or None if it does.
    unsupported_reason: Callable[[Setting], str | None]
    # Fused forms of the work between matrix products. None leaves it to the compiler.
    add_norm: Callable[..., Array] | None = None
    gelu: Callable[..., Array] | None = None


def _hopper(module: str, function: str) -> Callable[..., Array]:
    """Returns a kernel that is imported when first traced, since Mosaic GPU is slow to import."""

    def call(*arguments: Any) -> Array:
        kernels = importlib.import_module(f"ernie_jax.model.kernels.hopper.{module}")
        result: Array = getattr(kernels, function)(*arguments)
        return result

    return call


def _hopper_attention(
    q: Array, k: Array, v: Array, segments: Array, window: int | None = None
) -> Array:
    """Leaves sliding-window layers to cuDNN, which is nearly as fast on their short blocks."""
    if window:
        return attention.cudnn(q, k, v, segments, window)
    return _hopper("attention", "attend")(q, k, v, segments)


def _check_hopper(setting: Setting) -> str | None:
    if setting.capability != 9 or setting.dtype != "bfloat16":
        return "it needs an H100 or H200 and bfloat16"
    # Mosaic GPU changes between releases, and these kernels are written for this one.
    if jax.__version_info__[:2] != (0, 11):
        return "it needs JAX 0.11"
    if setting.encoder.head_size != 64 or setting.encoder.width % 256:
        return "it needs heads of size 64 and a width that is a multiple of 256"
    if setting.length % 64 or setting.length > 512:
        return "it needs SEQ_LEN to be 64, 128, ... 512"
    # `plan` may ask about hardware that this machine does not have.
    is_local = getattr(jax.local_devices()[0], "compute_capability", "") == "9.0"
    if is_local and not _hopper("trial", "is_correct")(setting.length, setting.encoder.heads):
        return "its results are wrong with this CUDA compiler"
    return None


def _check_cudnn(setting: Setting) -> str | None:
    if setting.capability < 8:
        return "it needs an NVIDIA GPU, Ampere or newer"
    if setting.dtype != "bfloat16":
        return "it needs bfloat16"
    if setting.encoder.head_size % 8 or setting.encoder.head_size > 128 or setting.length % 2:
        return "it needs an even SEQ_LEN and a head size of 8, 16, ... 128"
    return None


def _check_splash(setting: Setting) -> str | None:
    if setting.platform != "tpu":
        return "it needs a TPU"
    return "it needs SEQ_LEN to be a multiple of 128" if setting.length % 128 else None


# The first supported kernel is the default. "hopper" is used only when named, until it has passed
# all its checks on a GPU.
KERNELS = (
    Kernel("cudnn", attention.cudnn, _check_cudnn),
    Kernel(
        "hopper",
        _hopper_attention,
        _check_hopper,
        add_norm=_hopper("tokenwise", "add_norm"),
        gelu=_hopper("tokenwise", "gelu"),
    ),
    Kernel("splash", attention.splash, _check_splash),
    Kernel("xla", attention.plain, lambda setting: None),
)


def supported(setting: Setting) -> list[Kernel]:
    return [kernel for kernel in KERNELS if not kernel.unsupported_reason(setting)]


def choose(setting: Setting, name: str | None = None) -> Kernel:
    """Returns the named kernel, or by default the fastest one that supports the setting."""
    if name is None:
        return next(kernel for kernel in KERNELS if not kernel.unsupported_reason(setting))
    kernels = {kernel.name: kernel for kernel in KERNELS}
    if name not in kernels:
        raise UserError(f"There is no attention kernel {name!r}; choose from {', '.join(kernels)}.")
    if unsupported_reason := kernels[name].unsupported_reason(setting):
        raise UserError(f"The attention kernel {name} cannot be used here: {unsupported_reason}.")
    return kernels[name]
