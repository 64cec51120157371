"""The ERNIE 2.0 encoder: a post-norm BERT whose input also says which task it serves."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from ernie_jax.model.attention import Heads
from ernie_jax.model.backend import Backend
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.dropout import Noise, dropout
from ernie_jax.model.norm import States, layer_norm

Attend = Callable[[Heads, Heads, Heads], Heads]
Ids = Int[Array, "rows length"]


def weight(*shape: int) -> nnx.Param[Array]:
    """Modules declare only shapes; `parameters.initialize` gives the values."""
    return nnx.Param(jnp.zeros(shape, jnp.float32))


def gather(x: Array, positions: Ids) -> Array:
    """Within each row, so that sharded rows need no communication."""
    return jax.vmap(lambda row, places: row[places])(x, positions)


class Dense(nnx.Module):
    """Float32 weights, applied in the input's precision."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.kernel, self.bias = weight(inputs, outputs), weight(outputs)

    def product(self, x: Array) -> Array:
        return x @ self.kernel[...].astype(x.dtype)

    def __call__(self, x: Array) -> Array:
        return self.product(x) + self.bias[...].astype(x.dtype)


class Norm(nnx.Module):
    def __init__(self, config: EncoderConfig) -> None:
        self.epsilon = config.norm_epsilon
        self.scale, self.bias = weight(config.width), weight(config.width)

    def __call__(self, x: States) -> States:
        return layer_norm(x, self.scale[...], self.bias[...], self.epsilon)


class Layer(nnx.Module):
    def __init__(self, config: EncoderConfig) -> None:
        self.config = config
        width = config.width
        self.query, self.key, self.value = (Dense(width, width) for _ in range(3))
        self.output, self.attention_norm = Dense(width, width), Norm(config)
        self.up, self.down = Dense(width, config.feed_forward), Dense(config.feed_forward, width)
        self.feed_forward_norm = Norm(config)

    def __call__(
        self, x: States, noise: Noise | None, only: Ids | None, attend: Attend, backend: Backend
    ) -> States:
        config = self.config
        by_head = (*x.shape[:2], config.heads, config.head_size)
        # The key's bias adds the same to all of a query's scores, so softmax ignores it.
        q, k, v = (y.reshape(by_head) for y in (self.query(x), self.key.product(x), self.value(x)))
        context = attend(q, k, v).reshape(x.shape)
        if only is not None:
            x, context, noise = jax.tree.map(partial(gather, positions=only), (x, context, noise))

        def finish(x: States, inner: Array, dense: Dense, norm: Norm, site: int) -> States:
            weights = dense.bias[...], norm.scale[...], norm.bias[...]
            settings = noise and noise.at(site), config.dropout, config.norm_epsilon
            return backend.place(backend.add_norm(x, dense.product(inner), weights, *settings))

        x = finish(x, context, self.output, self.attention_norm, 0)
        hidden = backend.activate(self.up.product(x), self.up.bias[...], config.activation)
        return finish(x, hidden, self.down, self.feed_forward_norm, 1)


class Encoder(nnx.Module):
    def __init__(self, config: EncoderConfig) -> None:
        self.config = config
        self.tokens = weight(config.padded_pieces, config.width)
        self.positions = weight(config.positions, config.width)
        self.sentences = weight(config.sentence_types, config.width)
        self.tasks = weight(config.task_types, config.width)
        self.norm = Norm(config)
        self.layers = nnx.List([Layer(config) for _ in range(config.layers)])

    def __call__(
        self,
        inputs: Ids | Float[Array, "rows length width"],
        positions: Ids,
        sentence_ids: Ids,
        task: Int[Array, " rows"],
        attend: Attend,
        backend: Backend,
        noise: Noise | None = None,
        only: Ids | None = None,
    ) -> States:
        """The last layer's states: all, or those at the positions `only`, for less work.

        `inputs` are token ids or embeddings. Without `noise` there is no dropout.
        """
        x = backend.replicate(self.tokens[...])[inputs] if inputs.ndim == 2 else inputs
        x += self.positions[...][positions] + self.tasks[...][task][:, None]
        # As a lookup, its gradient would be a scatter with every token contending for a few rows.
        x += jax.nn.one_hot(sentence_ids, self.config.sentence_types) @ self.sentences[...]
        x = self.norm(backend.place(x.astype(backend.dtype)))
        x = dropout(x, noise, self.config.dropout)
        # Unrolled, since a scan over layers costs a quarter of the step on a GPU.
        for number, layer in enumerate(self.layers):
            run: Callable[..., States] = partial(layer, attend=attend, backend=backend)
            run = jax.checkpoint(run) if backend.remat else run
            x = run(x, noise and noise.at(number), only if layer is self.layers[-1] else None)
        return x
