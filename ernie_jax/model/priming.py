"""Starting weights that skip the plateau at which a new encoder only guesses by frequency.

Random attention averages over the whole text, so little gradient tells it to look nearby. Here two
heads of each layer begin by reading the next and the previous token, and the output bias already
holds the pieces' frequencies. They are ordinary weights, and train and export like any others.
"""

import math
from collections.abc import Sequence

import numpy as np

from ernie_jax.data.schema import Head
from ernie_jax.model.config import EncoderConfig

Weights = dict[str, np.ndarray]

_WAVES = 8
_FASTEST, _SLOWEST = 0.7 * math.pi, 0.03 * math.pi  # In radians a position.
_PEAK = 8  # The attention score of the neighbour; other tokens have about 0.
_NOISE = 0.3  # Of the usual scale.


def frequency_biases(config: EncoderConfig, heads: Sequence[Head], counts: np.ndarray) -> Weights:
    logs = np.log(counts + 1)
    bias = np.pad(logs - logs.mean(), (0, config.padded_pieces - len(logs))).astype(np.float32)
    return {head.piece_bias: bias for head in heads if head.predicts_pieces}


def neighbour_attention(config: EncoderConfig, seed: int) -> Weights:
    """Positions are waves, so a query that turns each by one step meets its neighbour's key."""
    rng, width, size = np.random.default_rng(seed % 2**64), config.width, config.head_size
    speeds = np.geomspace(_FASTEST, _SLOWEST, min(_WAVES, size // 2))
    basis = np.linalg.qr(rng.standard_normal((width, 2 * len(speeds))))[0]
    angles = np.arange(config.positions)[:, None] * speeds
    # As long as a token's embedding, so that after the norm each has half of the variance.
    length = config.init_scale * math.sqrt(width / max(1, len(speeds)))
    weights = {
        "encoder.positions": length * np.hstack([np.sin(angles), np.cos(angles)]) @ basis.T,
        "encoder.sentences": np.zeros((config.sentence_types, width)),
        "encoder.tasks": np.zeros((config.task_types, width)),
    }
    reading = basis * math.sqrt(_PEAK * math.sqrt(size) / (width / 2))
    for layer in range(config.layers):
        query, key = config.init_scale * rng.standard_normal((2, width, width))
        for head, step in enumerate((1, -1)[: config.heads]):
            cos, sin = np.diag(np.cos(step * speeds)), np.diag(np.sin(step * speeds))
            turn = np.block([[cos, -sin], [sin, cos]])
            for kernel, part in ((query, reading @ turn), (key, reading)):
                own = kernel[:, head * size : (head + 1) * size]
                own *= _NOISE
                own[:, : part.shape[1]] += part
        weights[f"encoder.layers.{layer}.query.kernel"] = query
        weights[f"encoder.layers.{layer}.key.kernel"] = key
    return {name: weight.astype(np.float32) for name, weight in weights.items()}
