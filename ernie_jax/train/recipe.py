"""The rule by which a run from scratch gets its size and settings. docs/recipes.md states it."""

import math
from typing import Any

import numpy as np

from ernie_jax.model.config import EncoderConfig

# Layers and width, from the smallest up.
SIZES = {
    "modern": ((2, 128), (3, 192), (4, 256), (7, 384), (12, 512), (22, 768)),
    "ernie": ((2, 128), (3, 192), (4, 256), (8, 512), (12, 768)),
}
# A size is worth its cost once the run has so many tokens for each weight of its layers.
_TOKENS_A_WEIGHT = 40

# The best rate for 2 layers of 128, and 1,000 steps of 2,048 tokens.
_RATE = {"modern": 5e-3, "ernie": 4e-3}
# By width. The wide ones are published rates, which we have no measurement to improve on.
_HIGHEST_RATES = {
    "modern": {128: 8e-3, 512: 3e-3, 768: 8e-4, 1024: 5e-4},
    "ernie": {128: 6e-3, 512: 1e-3, 768: 3e-4, 1024: 1.5e-4},
}
_ADAMW_RATES = {128: 2e-3, 256: 1e-3, 768: 3e-4, 1024: 1.5e-4}
_WIDEST_SMALL = 256
_PASSES_WITHOUT_DROPOUT = 20


def shape(block: str, layers: int, width: int) -> dict[str, Any]:
    """Returns fields of `EncoderConfig`. A narrow modern encoder learns faster with small heads."""
    is_modern = block == "modern"
    heads = max(1, width // (32 if is_modern and width <= _WIDEST_SMALL else 64))
    ratio = (2.5 if width < 768 else 1.5) if is_modern else 4
    return dict(block=block, layers=layers, width=width, heads=heads, feed_forward_ratio=ratio)


def is_worthwhile(encoder: EncoderConfig, tokens: float) -> bool:
    return tokens >= _TOKENS_A_WEIGHT * encoder.layers * encoder.layer_weights


def rotary_bases(width: int, length: int) -> dict[str, float]:
    """Returns ModernBERT's bases, or lower ones for small heads, which have few frequencies."""
    is_small = width <= _WIDEST_SMALL
    return {
        "rotary_base": 1000.0 if is_small and length <= 512 else EncoderConfig.rotary_base,
        "local_rotary_base": 1000.0 if is_small else EncoderConfig.local_rotary_base,
    }


def init_scale(encoder: EncoderConfig) -> float:
    """Returns the scale at which a matrix keeps its input's size (two thirds of it for ERNIE)."""
    return _rounded((1 if encoder.is_modern else 2 / 3) / math.sqrt(encoder.width))


def dropout(passes: float) -> float:
    return 0.1 if passes > _PASSES_WITHOUT_DROPOUT else 0.0


def candidates(width: int) -> int:
    """Returns the sampled softmax's size. Only in a narrow encoder is the full one costly."""
    return 8 * width if width <= _WIDEST_SMALL else 0


def muon_rate(encoder: EncoderConfig, batch_tokens: int, steps: int) -> float:
    rate = _RATE[encoder.block] * math.sqrt(128 / encoder.width) * (2 / encoder.layers) ** 0.25
    rate *= math.sqrt(batch_tokens / 2048) * (1000 / steps) ** 0.125
    return _rounded(min(rate, _by_width(_HIGHEST_RATES[encoder.block], encoder.width)))


def adamw_rate(encoder: EncoderConfig) -> float:
    return _rounded(_by_width(_ADAMW_RATES, encoder.width))


def _by_width(rates: dict[int, float], width: int) -> float:
    return math.exp(np.interp(math.log(width), np.log(list(rates)), np.log(list(rates.values()))))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
