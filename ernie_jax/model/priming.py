"""Initial weights that skip the plateau on which a new encoder predicts only token frequencies.

Random attention averages over the whole text, so little gradient tells it to look nearby. Here some
heads of each layer start by attending to a token's neighbours, similar tokens get similar
embeddings, and the output bias holds the token frequencies. All train and export as usual.
"""

import math
from collections.abc import Sequence

import numpy as np

from ernie_jax.data.schema import Head
from ernie_jax.model.blocks import rotary_frequencies
from ernie_jax.model.config import EncoderConfig

Weights = dict[str, np.ndarray]

_SINUSOIDS = 8
_FASTEST, _SLOWEST = 0.7 * math.pi, 0.03 * math.pi  # In radians per position.
_PEAK_SCORE = 8  # The attention score of the neighbour; other tokens have about 0.
_NOISE = 0.3  # Relative to the usual initialization scale.
_OFFSETS = 1, -1  # Where a layer's first heads attend. Presetting more heads learns less.
_ROTARY_PEAK, _SLOWEST_ROTARY = 6, 0.1
_OUTPUT_GAIN = 0.3  # Keeps the first logits small, so that the frequency bias dominates.


def frequency_biases(config: EncoderConfig, heads: Sequence[Head], counts: np.ndarray) -> Weights:
    logs = np.log(counts + 1)
    bias = np.pad(logs - logs.mean(), (0, config.padded_vocab_size - len(logs))).astype(np.float32)
    return {head.output_bias: bias for head in heads if head.predicts_tokens}


def weights(
    config: EncoderConfig, heads: Sequence[Head], vectors: np.ndarray, seed: int
) -> Weights:
    """Returns the primed weights by name. `vectors` is the result of `word_vectors`."""
    rng, width, scale = np.random.default_rng(seed % 2**64), config.width, config.init_scale
    table = _NOISE * rng.standard_normal((config.padded_vocab_size, width))
    # A random rotation spreads the variance, which is uneven on the vectors' own axes.
    basis = np.linalg.qr(rng.standard_normal((width, vectors.shape[1])))[0]
    table[: len(vectors)] += math.sqrt(width) * vectors @ basis.T
    unseen = np.flatnonzero(~vectors.any(1))
    table[unseen] /= _NOISE
    init = {"encoder.tokens": scale * table, "encoder.tasks": np.zeros((config.task_types, width))}
    for name in (head.name for head in heads if head.level == "vocabulary"):
        # Hidden states start close to the embeddings, so the head starts near the identity.
        noise = _NOISE * scale * rng.standard_normal((width, width))
        init[f"heads.{name}.dense.kernel"] = np.eye(width) + noise
        init[f"heads.{name}.norm.scale"] = np.full(width, _OUTPUT_GAIN)
    init |= (_modern_layers if config.is_modern else _ernie_layers)(config, rng)
    return {name: weight.astype(np.float32) for name, weight in init.items()}


def _modern_layers(config: EncoderConfig, rng: np.random.Generator) -> Weights:
    """Primes rotary attention, where a constant query and key match best at a fixed distance."""
    width, size, init = config.width, config.head_size, {}
    # The layers' total initial contribution to the residual stream does not depend on depth.
    gain = config.init_scale * math.sqrt(width / (2 * config.layers))
    for layer in range(config.layers):
        name = f"encoder.layers.{layer}"
        for part, inputs in (("output", width), ("down", config.feed_forward)):
            values = rng.standard_normal((inputs, width))
            init[f"{name}.{part}.kernel"] = gain / math.sqrt(inputs) * values
        frequencies = rotary_frequencies(config, layer)
        is_fast = frequencies > _SLOWEST_ROTARY
        magnitude = is_fast * math.sqrt(_ROTARY_PEAK * math.sqrt(size) / is_fast.sum())
        query, key = np.zeros((2, config.heads, size))
        for head, offset in enumerate(_OFFSETS[: config.heads]):
            angles = offset * frequencies
            query[head] = np.hstack([magnitude * np.cos(angles), magnitude * np.sin(angles)])
            key[head, : size // 2] = magnitude
        if config.attention_bias:
            init |= {f"{name}.query.bias": query.ravel(), f"{name}.key.bias": key.ravel()}
    return init


def _ernie_layers(config: EncoderConfig, rng: np.random.Generator) -> Weights:
    """Primes sinusoidal positions, and queries rotated by one step to match a neighbour's key."""
    width, size = config.width, config.head_size
    frequencies = np.geomspace(_FASTEST, _SLOWEST, min(_SINUSOIDS, size // 2))
    basis = np.linalg.qr(rng.standard_normal((width, 2 * len(frequencies))))[0]
    angles = np.arange(config.positions)[:, None] * frequencies
    # The same norm as a token embedding, so that each has half the variance after the layer norm.
    magnitude = config.init_scale * math.sqrt(width / max(1, len(frequencies)))
    init = {
        "encoder.positions": magnitude * np.hstack([np.sin(angles), np.cos(angles)]) @ basis.T,
        "encoder.sentences": np.zeros((config.sentence_types, width)),
    }
    projection = basis * math.sqrt(_PEAK_SCORE * math.sqrt(size) / (width / 2))
    for layer in range(config.layers):
        query, key = config.init_scale * rng.standard_normal((2, width, width))
        for head, step in enumerate(_OFFSETS[: config.heads]):
            cos, sin = np.diag(np.cos(step * frequencies)), np.diag(np.sin(step * frequencies))
            rotation = np.block([[cos, -sin], [sin, cos]])
            for kernel, part in ((query, projection @ rotation), (key, projection)):
                columns = kernel[:, head * size : (head + 1) * size]
                columns *= _NOISE
                columns[:, : part.shape[1]] += part
        init[f"encoder.layers.{layer}.query.kernel"] = query
        init[f"encoder.layers.{layer}.key.kernel"] = key
    return init
