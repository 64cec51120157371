"""Starting weights that skip the plateau at which a new encoder only guesses by frequency.

Random attention averages over the whole text, so little gradient tells it to look nearby. Here some
heads of each layer begin by reading a token's neighbours, like pieces have like embeddings, and the
output bias holds the pieces' frequencies. They are ordinary weights, and train and export as such.
"""

import math
from collections.abc import Sequence

import numpy as np

from ernie_jax.data.schema import Head
from ernie_jax.model.blocks import rotary_speeds
from ernie_jax.model.config import EncoderConfig

Weights = dict[str, np.ndarray]

_WAVES = 8
_FASTEST, _SLOWEST = 0.7 * math.pi, 0.03 * math.pi  # In radians a position.
_PEAK = 8  # The attention score of the neighbour; other tokens have about 0.
_NOISE = 0.3  # Of the usual scale.
_OFFSETS = 1, -1  # Where the first heads of a layer look. Tying more of them down learns less.
_ROTARY_PEAK, _SLOWEST_ROTARY = 6, 0.1
_OUTPUT_GAIN = 0.3  # Small logits at first, so that the frequencies are not drowned.


def frequency_biases(config: EncoderConfig, heads: Sequence[Head], counts: np.ndarray) -> Weights:
    logs = np.log(counts + 1)
    bias = np.pad(logs - logs.mean(), (0, config.padded_vocab_size - len(logs))).astype(np.float32)
    return {head.output_bias: bias for head in heads if head.predicts_tokens}


def weights(
    config: EncoderConfig, heads: Sequence[Head], vectors: np.ndarray, seed: int
) -> Weights:
    """`vectors` are those of `word_vectors`."""
    rng, width, scale = np.random.default_rng(seed % 2**64), config.width, config.init_scale
    table = _NOISE * rng.standard_normal((config.padded_vocab_size, width))
    # Spread over all units, which the vectors' own axes would load unevenly.
    basis = np.linalg.qr(rng.standard_normal((width, vectors.shape[1])))[0]
    table[: len(vectors)] += math.sqrt(width) * vectors @ basis.T
    unseen = np.flatnonzero(~vectors.any(1))
    table[unseen] /= _NOISE
    found = {"encoder.tokens": scale * table, "encoder.tasks": np.zeros((config.task_types, width))}
    for name in (head.name for head in heads if head.level == "vocabulary"):
        # States lie among the embeddings at first, so the head should pass them on as they are.
        noise = _NOISE * scale * rng.standard_normal((width, width))
        found[f"heads.{name}.dense.kernel"] = np.eye(width) + noise
        found[f"heads.{name}.norm.scale"] = np.full(width, _OUTPUT_GAIN)
    found |= (_modern_layers if config.is_modern else _ernie_layers)(config, rng)
    return {name: weight.astype(np.float32) for name, weight in found.items()}


def _modern_layers(config: EncoderConfig, rng: np.random.Generator) -> Weights:
    """Under rotary positions, a constant query meets a constant key at a fixed distance."""
    width, size, found = config.width, config.head_size, {}
    # What the layers add to the residual stream starts out the same in all, however many they are.
    gain = config.init_scale * math.sqrt(width / (2 * config.layers))
    for layer in range(config.layers):
        name = f"encoder.layers.{layer}"
        for part, inputs in (("output", width), ("down", config.feed_forward)):
            values = rng.standard_normal((inputs, width))
            found[f"{name}.{part}.kernel"] = gain / math.sqrt(inputs) * values
        speeds = rotary_speeds(config, layer)
        is_fast = speeds > _SLOWEST_ROTARY
        length = is_fast * math.sqrt(_ROTARY_PEAK * math.sqrt(size) / is_fast.sum())
        query, key = np.zeros((2, config.heads, size))
        for head, offset in enumerate(_OFFSETS[: config.heads]):
            angles = offset * speeds
            query[head] = np.hstack([length * np.cos(angles), length * np.sin(angles)])
            key[head, : size // 2] = length
        if config.attention_bias:
            found |= {f"{name}.query.bias": query.ravel(), f"{name}.key.bias": key.ravel()}
    return found


def _ernie_layers(config: EncoderConfig, rng: np.random.Generator) -> Weights:
    """Positions are waves, so a query that turns each by one step meets its neighbour's key."""
    width, size = config.width, config.head_size
    speeds = np.geomspace(_FASTEST, _SLOWEST, min(_WAVES, size // 2))
    basis = np.linalg.qr(rng.standard_normal((width, 2 * len(speeds))))[0]
    angles = np.arange(config.positions)[:, None] * speeds
    # As long as a token's embedding, so that after the norm each has half of the variance.
    length = config.init_scale * math.sqrt(width / max(1, len(speeds)))
    found = {
        "encoder.positions": length * np.hstack([np.sin(angles), np.cos(angles)]) @ basis.T,
        "encoder.sentences": np.zeros((config.sentence_types, width)),
    }
    reading = basis * math.sqrt(_PEAK * math.sqrt(size) / (width / 2))
    for layer in range(config.layers):
        query, key = config.init_scale * rng.standard_normal((2, width, width))
        for head, step in enumerate(_OFFSETS[: config.heads]):
            cos, sin = np.diag(np.cos(step * speeds)), np.diag(np.sin(step * speeds))
            turn = np.block([[cos, -sin], [sin, cos]])
            for kernel, part in ((query, reading @ turn), (key, reading)):
                own = kernel[:, head * size : (head + 1) * size]
                own *= _NOISE
                own[:, : part.shape[1]] += part
        found[f"encoder.layers.{layer}.query.kernel"] = query
        found[f"encoder.layers.{layer}.key.kernel"] = key
    return found
