"""Which kernels serve which hardware."""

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
    """What a kernel may depend on."""

    platform: str
    capability: float  # A CUDA device's compute capability, else 0.
    dtype: str
    length: int
    encoder: EncoderConfig


@dataclass(frozen=True)
class Kernel:
    name: str
    attend: Callable[..., Array]
    # Why it cannot serve a setting, if it cannot.
    unsupported_reason: Callable[[Setting], str | None]
    # Fused forms of the work between matrix products. None leaves it to the compiler.
    add_norm: Callable[..., Array] | None = None
    gelu: Callable[..., Array] | None = None


def _hopper(module: str, function: str) -> Callable[..., Array]:
    """Imported when first traced, since Mosaic GPU is slow to import."""

    def call(*arguments: Any) -> Array:
        found = getattr(
            importlib.import_module(f"ernie_jax.model.kernels.hopper.{module}"), function
        )
        result: Array = found(*arguments)
        return result

    return call


def _hopper_attention(
    q: Array, k: Array, v: Array, segments: Array, window: int | None = None
) -> Array:
    """A local layer is a batch of short masked rows, at which cuDNN loses little."""
    if window:
        return attention.cudnn(q, k, v, segments, window)
    return _hopper("attention", "attend")(q, k, v, segments)


def _hopper_objection(setting: Setting) -> str | None:
    if setting.capability != 9 or setting.dtype != "bfloat16":
        return "it needs an H100 or H200 and bfloat16"
    # Mosaic GPU changes between releases, and these kernels are written for this one.
    if jax.__version_info__[:2] != (0, 11):
        return "it needs JAX 0.11"
    if setting.encoder.head_size != 64 or setting.encoder.width % 256:
        return "it needs heads of size 64 and a width that is a multiple of 256"
    if setting.length % 64 or setting.length > 512:
        return "it needs SEQ_LEN to be 64, 128, ... 512"
    # `plan` asks about hardware that is not here.
    is_here = getattr(jax.local_devices()[0], "compute_capability", "") == "9.0"
    if is_here and not _hopper("trial", "is_sound")(setting.length, setting.encoder.heads):
        return "its results are wrong with this CUDA compiler"
    return None


def _cudnn_objection(setting: Setting) -> str | None:
    if setting.capability < 8:
        return "it needs an NVIDIA GPU, Ampere or newer"
    if setting.dtype != "bfloat16":
        return "it needs bfloat16"
    if setting.encoder.head_size % 8 or setting.encoder.head_size > 128 or setting.length % 2:
        return "it needs an even SEQ_LEN and a head size of 8, 16, ... 128"
    return None


def _splash_objection(setting: Setting) -> str | None:
    if setting.platform != "tpu":
        return "it needs a TPU"
    return "it needs SEQ_LEN to be a multiple of 128" if setting.length % 128 else None


# The first that serves is the default. "hopper" is used only by name, until it has passed all its
# checks on a GPU.
KERNELS = (
    Kernel("cudnn", attention.cudnn, _cudnn_objection),
    Kernel(
        "hopper",
        _hopper_attention,
        _hopper_objection,
        add_norm=_hopper("tokenwise", "add_norm"),
        gelu=_hopper("tokenwise", "gelu"),
    ),
    Kernel("splash", attention.splash, _splash_objection),
    Kernel("xla", attention.plain, lambda setting: None),
)


def supported(setting: Setting) -> list[Kernel]:
    return [kernel for kernel in KERNELS if not kernel.unsupported_reason(setting)]


def choose(setting: Setting, name: str | None = None) -> Kernel:
    """The fastest kernel that serves the setting, or the one named."""
    if name is None:
        return next(kernel for kernel in KERNELS if not kernel.unsupported_reason(setting))
    kernels = {kernel.name: kernel for kernel in KERNELS}
    if name not in kernels:
        raise UserError(f"There is no attention kernel {name!r}; choose from {', '.join(kernels)}.")
    if unsupported_reason := kernels[name].unsupported_reason(setting):
        raise UserError(f"The attention kernel {name} cannot be used here: {unsupported_reason}.")
    return kernels[name]
