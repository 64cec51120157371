"""Forward passes with a key-value cache. A source's hypotheses share one row and one copy."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ernie_jax.model.kernels.attention import Heads, attention_by_head, masked_attention, within
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.kernels.norm import States
from ernie_jax.model.layers import Attend, Ids
from ernie_jax.model.model import Model


class Texts(NamedTuple):
    """Padded token ids. A source includes [CLS] and [SEP], and a target has neither."""

    tokens: Int[Any, "... length"]
    lengths: Int[Any, "..."]

    @property
    def real(self) -> Bool[Array, "... length"]:
        return jnp.arange(self.tokens.shape[-1]) < self.lengths[..., None]


class Cache(NamedTuple):
    # Keys as [row, head, head_size, slot] and values as [row, head, slot, head_size], which is how
    # the two products read them.
    layers: list[tuple[Array, Array]]
    source: Texts

    def with_free_slots(self, slots: int) -> "Cache":
        return self._replace(
            layers=[(pad_axis(k, slots, 3), pad_axis(v, slots, 2)) for k, v in self.layers]
        )


def pad_axis(x: Array, padding: int, axis: int) -> Array:
    return jnp.pad(x, [(0, padding * (n == axis)) for n in range(x.ndim)])


def read_source(model: Model, source: Texts, backend: Backend) -> tuple[Cache, States]:
    layers, indices = [], jnp.arange(source.tokens.shape[1])

    def attend(q: Heads, k: Heads, v: Heads, window: int | None) -> Heads:
        layers.append((jnp.moveaxis(k, 1, 3), v.swapaxes(1, 2)))
        return masked_attention(
            q, k, v, source.real[:, None, None] & within(window, indices, indices)
        )

    positions = jnp.broadcast_to(indices, source.tokens.shape)
    states = _run(model, source.tokens, positions, 0, attend, backend)
    return Cache(layers, source), states


def advance(
    model: Model,
    cache: Cache,
    pairs: Int[Array, "rows 2 beams"],
    step: Array,
    earlier: Bool[Array, "rows beams slots"],
    backend: Backend,
) -> tuple[Cache, States, Array]:
    """Runs one decoding step, on each beam's newest token and a [MASK].

    Returns the cache, the [MASK]s' states, and `earlier` with the new tokens' slots added. A beam
    attends only to those slots, so the cache is never reordered. [MASK] slots are reused next step.
    """
    rows, _, beams = pairs.shape
    offset = cache.source.tokens.shape[1] + step * beams
    layers: list[tuple[Array, Array]] = []
    is_new = offset + jnp.arange(beams)[:, None] == jnp.arange(earlier.shape[-1])
    seen = earlier | is_new
    mask = jnp.concatenate([seen, seen | jnp.roll(is_new, beams, -1)], 1)[:, None]
    start = cache.source.lengths[:, None]
    positions = start + step + jnp.arange(2 * beams) // beams
    slots, width = jnp.arange(earlier.shape[-1]), cache.source.tokens.shape[1]
    key_positions = jnp.where(slots < width, slots, start + (slots - width) // beams)

    def attend(q: Heads, k: Heads, v: Heads, window: int | None) -> Heads:
        keys, values = cache.layers[len(layers)]
        keys = jax.lax.dynamic_update_slice_in_dim(keys, jnp.moveaxis(k, 1, 3), offset, 3)
        values = jax.lax.dynamic_update_slice_in_dim(values, v.swapaxes(1, 2), offset, 2)
        layers.append((keys, values))
        visible = mask & within(window, positions, key_positions)[:, None]
        return attention_by_head(q.swapaxes(1, 2), keys.mT, values, visible).swapaxes(1, 2)

    only = jnp.broadcast_to(jnp.arange(beams, 2 * beams), (rows, beams))
    states = _run(model, pairs.reshape(rows, -1), positions, 1, attend, backend, only)
    return cache._replace(layers=layers), states, seen


def read_targets(
    model: Model, cache: Cache, targets: Texts, opening: int, backend: Backend
) -> Float[Array, "rows count length width"]:
    """Returns the states of `opening` and of each token, for several targets per source."""
    tokens = jnp.pad(targets.tokens, ((0, 0), (0, 0), (1, 0)), constant_values=opening)
    (rows, count, length), layers = tokens.shape, iter(cache.layers)
    real = jnp.repeat(cache.source.real[:, None], length, 1)
    causal = jnp.broadcast_to(jnp.tri(length, dtype=bool), (rows, length, length))
    seen = jnp.concatenate([real, causal], -1)
    positions = cache.source.lengths[:, None] + jnp.arange(length)
    key_positions = jnp.hstack([jnp.indices(cache.source.tokens.shape)[1], positions])

    def attend(q: Heads, k: Heads, v: Heads, window: int | None) -> Heads:
        shape = q.shape
        q, k, v = (x.reshape(-1, length, *shape[2:]).swapaxes(1, 2) for x in (q, k, v))
        mask = jnp.repeat(seen & within(window, positions, key_positions), count, 0)[:, None]
        keys, values = next(layers)
        keys, values = (
            jnp.concatenate([jnp.repeat(old, count, 0), x], 2)
            for old, x in ((keys.mT, k), (values, v))
        )
        return attention_by_head(q, keys, values, mask).swapaxes(1, 2).reshape(shape)

    states = _run(model, tokens.reshape(rows, -1), jnp.tile(positions, count), 1, attend, backend)
    return states.reshape(rows, count, length, -1)


def _run(
    model: Model,
    tokens: Ids,
    positions: Ids,
    sentence: int,
    attend: Attend,
    backend: Backend,
    only: Ids | None = None,
) -> States:
    # `attend` counts the layers as they run, so none may be recomputed.
    backend, task = replace(backend, remat=False), jnp.zeros(len(tokens), jnp.int32)
    sentences = jnp.full_like(tokens, sentence)
    return model.encoder.encode(tokens, positions, sentences, task, attend, backend, only=only)
