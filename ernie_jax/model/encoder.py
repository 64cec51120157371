"""The ERNIE 2.0 encoder: a transformer whose input includes a task embedding."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from ernie_jax.errors import UserError, require
from ernie_jax.model.blocks import LAYERS
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.dropout import DropoutRng, dropout
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.kernels.norm import States
from ernie_jax.model.layers import Attend, Dense, Ids, Norm, weight
from ernie_jax.model.parameters import randomize

Inputs = Ids | Float[Array, "rows length table_width"]  # Token ids, or their embeddings.
Task = Int[Array, " rows"]


class Stack(nnx.Module):
    """A stack of transformer layers, from token embeddings to the last hidden states."""

    def __init__(self, config: EncoderConfig) -> None:
        self.config = config
        if config.table_width != config.width:
            self.project = Dense(config.table_width, config.width)
        self.layers = nnx.List([LAYERS[config.block](config, n) for n in range(config.layers)])
        if config.is_modern:
            self.final_norm = Norm(config.width, config.norm_epsilon, use_bias=False)

    def transform(
        self,
        x: States,
        positions: Ids,
        attend: Attend,
        backend: Backend,
        rng: DropoutRng | None,
        only: Ids | None,
    ) -> States:
        x = dropout(x, rng, self.config.dropout)
        if self.config.table_width != self.config.width:
            x = self.project(x)
        # Unrolled, since a scan over layers costs a quarter of the step on a GPU.
        for number, layer in enumerate(self.layers):
            run: Callable[..., States] = partial(layer, attend=attend, backend=backend)
            run = jax.checkpoint(run) if backend.remat else run
            is_last = layer is self.layers[-1]
            x = run(x, positions, rng and rng.fold_in(number), only if is_last else None)
        return self.final_norm(x) if self.config.is_modern else x


class Encoder(Stack):
    """A transformer encoder, in ERNIE's block or ModernBERT's.

    The modern block has no position or sentence embeddings. ModernBERT's format has no place for
    sentence embeddings, and unlike a task embedding they cannot be folded into another table.

    Args:
        config: The encoder's shape.
        rngs: Initializes the weights. With None they stay zero, for a caller that loads its own.
    """

    def __init__(self, config: EncoderConfig, *, rngs: nnx.Rngs | None) -> None:
        super().__init__(config)
        width = config.table_width
        self.tokens = weight(config.padded_vocab_size, width)
        self.tasks = weight(config.task_types, width)
        if not config.is_modern:
            self.positions = weight(config.positions, width)
            self.sentences = weight(config.sentence_types, width)
        self.norm = Norm(width, config.norm_epsilon, use_bias=not config.is_modern)
        randomize(self, config.init_scale, rngs)

    def __call__(
        self,
        input_ids: Inputs,
        attention_mask: Ids | None = None,
        token_type_ids: Ids | None = None,
    ) -> States:
        """Returns the last hidden states for one text per row, without dropout.

        The arguments are those of transformers' models, with padding on the right. `input_ids`
        may also be embeddings. `encode` takes packed rows, a task, dropout and other kernels.
        """
        input_ids, config, backend = jnp.asarray(input_ids), self.config, Backend()
        require(input_ids.ndim > 1, "input_ids needs a row for each text: [texts, tokens].")
        zeros = jnp.zeros(input_ids.shape[:2], jnp.int32)
        if zeros.shape[1] > config.positions and not config.is_modern:
            raise UserError(f"This encoder reads at most {config.positions} tokens a row.")
        if input_ids.ndim == 2:
            _require_ids("input_ids", input_ids, config.vocab_size)
        segments = zeros + 1 if attention_mask is None else jnp.asarray(attention_mask, jnp.int32)
        sentence_ids = zeros if token_type_ids is None else jnp.asarray(token_type_ids)
        _require_ids("token_type_ids", sentence_ids, config.sentence_types)
        positions = zeros + jnp.arange(zeros.shape[1])
        attend = partial(backend.attention, segments=segments)
        return self.encode(input_ids, positions, sentence_ids, zeros[:, 0], attend, backend)

    def embed(
        self, inputs: Inputs, positions: Ids, sentence_ids: Ids, task: Task, backend: Backend
    ) -> States:
        x = backend.replicate(self.tokens[...])[inputs] if inputs.ndim == 2 else inputs
        if self.config.is_modern:
            x += self.tasks[...][task][:, None]
        else:
            x += self.positions[...][positions] + self.tasks[...][task][:, None]
            # A lookup's gradient would be a scatter in which all tokens contend for a few rows.
            x += jax.nn.one_hot(sentence_ids, self.config.sentence_types) @ self.sentences[...]
        return self.norm(backend.place(x.astype(backend.dtype)))

    def encode(
        self,
        inputs: Inputs,
        positions: Ids,
        sentence_ids: Ids,
        task: Task,
        attend: Attend,
        backend: Backend,
        rng: DropoutRng | None = None,
        only: Ids | None = None,
    ) -> States:
        """Returns the last hidden states: all of them or, to save work, those at `only`.

        Without `rng` there is no dropout.
        """
        x = self.embed(inputs, positions, sentence_ids, task, backend)
        return self.transform(x, positions, attend, backend, rng, only)


def _require_ids(name: str, ids: Array, count: int) -> None:
    """JAX would clamp an id that is out of range. Under `jit` the values cannot be seen."""
    if not isinstance(ids, jax.core.Tracer) and ((values := np.asarray(ids)) >= count).any():
        raise UserError(f"{name} has {values.max()}, and this encoder knows 0 to {count - 1}.")
