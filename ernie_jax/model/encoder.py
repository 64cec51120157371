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
Inputs = Ids | Float[Array, "rows length table_width"]  # Token ids, or their embeddings.
Task = Int[Array, " rows"]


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
    def __init__(self, width: int, epsilon: float) -> None:
        self.epsilon = epsilon
        self.scale, self.bias = weight(width), weight(width)

    def __call__(self, x: States) -> States:
        return layer_norm(x, self.scale[...], self.bias[...], self.epsilon)


class Layer(nnx.Module):
    def __init__(self, config: EncoderConfig) -> None:
        self.config = config
        width = config.width
        self.query, self.key, self.value = (Dense(width, width) for _ in range(3))
        self.output, self.attention_norm = Dense(width, width), Norm(width, config.norm_epsilon)
        self.up, self.down = Dense(width, config.feed_forward), Dense(config.feed_forward, width)
        self.feed_forward_norm = Norm(width, config.norm_epsilon)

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


class Stack(nnx.Module):
    """Layers, from embedded tokens to their last states."""

    def __init__(self, config: EncoderConfig) -> None:
        self.config = config
        if config.table_width != config.width:
            self.project = Dense(config.table_width, config.width)
        self.layers = nnx.List([Layer(config) for _ in range(config.layers)])

    def transform(
        self, x: States, attend: Attend, backend: Backend, noise: Noise | None, only: Ids | None
    ) -> States:
        x = dropout(x, noise, self.config.dropout)
        if self.config.table_width != self.config.width:
            x = self.project(x)
        # Unrolled, since a scan over layers costs a quarter of the step on a GPU.
        for number, layer in enumerate(self.layers):
            run: Callable[..., States] = partial(layer, attend=attend, backend=backend)
            run = jax.checkpoint(run) if backend.remat else run
            x = run(x, noise and noise.at(number), only if layer is self.layers[-1] else None)
        return x


class Encoder(Stack):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        width = config.table_width
        self.tokens = weight(config.padded_pieces, width)
        self.positions = weight(config.positions, width)
        self.sentences = weight(config.sentence_types, width)
        self.tasks = weight(config.task_types, width)
        self.norm = Norm(width, config.norm_epsilon)

    def embed(
        self, inputs: Inputs, positions: Ids, sentence_ids: Ids, task: Task, backend: Backend
    ) -> States:
        x = backend.replicate(self.tokens[...])[inputs] if inputs.ndim == 2 else inputs
        x += self.positions[...][positions] + self.tasks[...][task][:, None]
        # As a lookup, its gradient would be a scatter with every token contending for a few rows.
        x += jax.nn.one_hot(sentence_ids, self.config.sentence_types) @ self.sentences[...]
        return self.norm(backend.place(x.astype(backend.dtype)))

    def __call__(
        self,
        inputs: Inputs,
        positions: Ids,
        sentence_ids: Ids,
        task: Task,
        attend: Attend,
        backend: Backend,
        noise: Noise | None = None,
        only: Ids | None = None,
    ) -> States:
        """The last layer's states: all, or those at the positions `only`, for less work.

        Without `noise` there is no dropout.
        """
        x = self.embed(inputs, positions, sentence_ids, task, backend)
        return self.transform(x, attend, backend, noise, only)
