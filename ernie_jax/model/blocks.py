"""The two kinds of transformer layer: ERNIE's and ModernBERT's.

A layer returns hidden states for every position, or just for the positions in `only`.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.dropout import DropoutRng, dropout
from ernie_jax.model.kernels.activation import gate
from ernie_jax.model.kernels.attention import Heads
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.kernels.norm import States
from ernie_jax.model.layers import Attend, Dense, Ids, Norm, gather


class ErnieLayer(nnx.Module):
    """BERT's post-norm layer. Position information comes from the embeddings."""

    def __init__(self, config: EncoderConfig, number: int) -> None:
        self.config = config
        width = config.width
        self.query, self.key, self.value = (Dense(width, width) for _ in range(3))
        self.output, self.attention_norm = Dense(width, width), Norm(width, config.norm_epsilon)
        self.up, self.down = Dense(width, config.feed_forward), Dense(config.feed_forward, width)
        self.feed_forward_norm = Norm(width, config.norm_epsilon)

    def __call__(
        self,
        x: States,
        positions: Ids,
        rng: DropoutRng | None,
        only: Ids | None,
        attend: Attend,
        backend: Backend,
    ) -> States:
        config = self.config
        by_head = (*x.shape[:2], config.heads, config.head_size)
        # The key's bias adds a constant to all of a query's scores, so softmax ignores it.
        q, k, v = (y.reshape(by_head) for y in (self.query(x), self.key.product(x), self.value(x)))
        context = attend(q, k, v, window=None).reshape(x.shape)
        if only is not None:
            x, context, rng = jax.tree.map(partial(gather, positions=only), (x, context, rng))

        def add_and_norm(x: States, inner: Array, dense: Dense, norm: Norm, site: int) -> States:
            weights = dense.bias[...], norm.scale[...], norm.bias[...]
            settings = rng and rng.fold_in(site), config.dropout, config.norm_epsilon
            return backend.place(backend.add_norm(x, dense.product(inner), weights, *settings))

        x = add_and_norm(x, context, self.output, self.attention_norm, 0)
        hidden = backend.activate(self.up.product(x), self.up.bias[...], config.activation)
        return add_and_norm(x, hidden, self.down, self.feed_forward_norm, 1)


class ModernLayer(nnx.Module):
    """ModernBERT's pre-norm layer, with rotary positions, a gated MLP and an optional window."""

    def __init__(self, config: EncoderConfig, number: int) -> None:
        self.config, self.number = config, number
        width, inner = config.width, config.feed_forward
        if number:  # The first layer's input is already normalized by the embeddings' norm.
            self.attention_norm = Norm(width, config.norm_epsilon, use_bias=False)
        self.query, self.key, self.value, self.output = (
            Dense(width, width, config.attention_bias) for _ in range(4)
        )
        self.feed_forward_norm = Norm(width, config.norm_epsilon, use_bias=False)
        self.gate, self.up = (Dense(width, inner, use_bias=False) for _ in range(2))
        self.down = Dense(inner, width, use_bias=False)

    def __call__(
        self,
        x: States,
        positions: Ids,
        rng: DropoutRng | None,
        only: Ids | None,
        attend: Attend,
        backend: Backend,
    ) -> States:
        config = self.config
        by_head = (*x.shape[:2], config.heads, config.head_size)
        normed = self.attention_norm(x) if self.number else x
        q, k, v = (dense(normed).reshape(by_head) for dense in (self.query, self.key, self.value))
        q, k = (rotate(y, positions, rotary_frequencies(config, self.number)) for y in (q, k))
        context = attend(q, k, v, window=config.window_of(self.number)).reshape(x.shape)
        if only is not None:
            x, context, rng = jax.tree.map(partial(gather, positions=only), (x, context, rng))

        def add(x: States, update: States, site: int) -> States:
            return backend.place(x + dropout(update, rng and rng.fold_in(site), config.dropout))

        x = add(x, self.output(context), 0)
        normed = self.feed_forward_norm(x)
        return add(x, self.down(gate(self.gate(normed), self.up(normed), config.activation)), 1)


LAYERS = {"ernie": ErnieLayer, "modern": ModernLayer}


def rotary_frequencies(config: EncoderConfig, layer: int) -> np.ndarray:
    """Returns the rotary frequency of each pair of a head's dimensions, in radians per position.

    They are rounded as in transformers, since the last bit matters over thousands of positions.
    """
    base = config.local_rotary_base if config.window_of(layer) else config.rotary_base
    exponents = np.arange(0, config.head_size, 2, dtype=np.float32) / config.head_size
    return 1 / np.asarray(np.float64(base) ** exponents, np.float32)


def rotate(x: Heads, positions: Ids, frequencies: np.ndarray) -> Heads:
    """Applies rotary embeddings, pairing dimension `i` with dimension `i + head_size / 2`."""
    angles, half = positions[:, :, None, None] * frequencies, len(frequencies)
    eye = np.eye(half, dtype=np.float32)
    with jax.default_matmul_precision("highest"):
        cos, sin = jnp.cos(angles) @ np.hstack([eye, eye]), jnp.sin(angles) @ np.hstack([-eye, eye])
    return (x * cos + jnp.roll(x, half, -1) * sin).astype(x.dtype)
