"""The settings for tuning a model, or for running it."""

from collections.abc import Mapping
from typing import Any

from ernie_jax.adapt.setup import Setup
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.settings import gin_config
from ernie_jax.settings.defaults import for_model
from ernie_jax.train import warm_start
from ernie_jax.train.hardware import Hardware, enable_compilation_cache

_LONGEST = 512
_RATE_AT_BASE, _BASE_SIZE = 4e-5, 12 * 768
# About a minute of base on a GPU, or a few on a CPU.
_CHECKPOINT_EVERY = {"cpu": 200, "gpu": 10_000, "tpu": 10_000}


def configure(
    model: Pretrained,
    gin_files: gin_config.GinFiles,
    gin_bindings: gin_config.Bindings,
    defaults: Mapping[str, Any] | None = None,
) -> Setup:
    """Loads the user's settings, over the method's `defaults` and those that suit the model."""
    enable_compilation_cache()
    encoder, hardware = model.encoder, Hardware.find()
    # Smaller encoders need larger steps.
    rate = _RATE_AT_BASE * (_BASE_SIZE / (encoder.layers * encoder.width)) ** 0.8
    length = encoder.positions if encoder.is_modern else min(_LONGEST, encoder.positions)
    values = {
        "LEARNING_RATE": float(f"{rate:.2g}"),
        "SEQ_LEN": model.tuning.get("length", length),
        "CHECKPOINT_EVERY": _CHECKPOINT_EVERY[hardware.platform],
    }
    layers = [*for_model(model), "runs/finetune.gin", values, defaults or {}]
    run = gin_config.load(gin_files, gin_bindings, layers).run
    warm_start.require_compatible(model, [], run)
    return Setup(model, run, *gin_config.load_methods(), hardware)
