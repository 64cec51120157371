"""The one decoding loop: a cached step, what is barred or boosted, and a rule that selects."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.config import Decoding
from ernie_jax.adapt.generation import selection
from ernie_jax.adapt.generation.cache import Cache, Texts, advance, widened
from ernie_jax.adapt.generation.selection import NEVER, Choice, Logits
from ernie_jax.model.dropout import DropoutRng, scramble
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.model import Model

Places = Int[Array, "rows 1"]
Pointers = Int[Array, "rows beams"]


class SpecialIds(NamedTuple):
    """The ids of the special pieces."""

    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


class Steering(Protocol):
    """Boosts pieces by where each hypothesis's pointer is. Pointers start at 0.

    `rows` are the places in the batch of those that are still being written.
    """

    def boosts(self, rows: Places, pointers: Pointers) -> Logits: ...

    def moved(self, rows: Places, pointers: Pointers, tokens: Array) -> Pointers: ...


class Decoded(NamedTuple):
    texts: Texts  # [row, beam, piece]
    totals: Float[Array, "rows beams"]  # Log-probabilities, with the closing [SEP] and no boosts.

    @property
    def is_live(self) -> Array:
        """With few pieces to choose from, there may be more beams than hypotheses."""
        return self.totals > NEVER / 2

    def scores(self, length_penalty: float) -> Array:
        return self.totals / (self.texts.lengths + 1) ** length_penalty


class _Beams(NamedTuple):
    tokens: Array
    lengths: Array
    totals: Array
    done: Array
    seen: Array  # The slots of the cache that hold its source and its pieces.
    pointers: Pointers


class _Rows(NamedTuple):
    places: Places
    keys: UInt32[Array, "rows beams"]
    cache: Cache
    beams: _Beams


def decode(
    model: Model,
    cache: Cache,
    backend: Backend,
    special_ids: SpecialIds,
    how: Decoding,
    longest: int,
    keys: UInt32[Any, " rows"],
    steering: Steering | None = None,
) -> Decoded:
    """Several hypotheses for each source, of 1 to `longest` pieces. `keys` seed the sampling."""

    def one_step(state: tuple[Array, _Rows]) -> tuple[Array, _Rows]:
        step, (places, keys, cache, now) = state
        newest = jnp.where(step == 0, special_ids.cls, now.tokens[..., step - 1])
        pairs = jnp.stack([newest, jnp.full_like(newest, special_ids.mask)], 1)
        cache, states, seen = advance(model, cache, pairs, step, now.seen, backend)
        logits = model.heads[HEAD](states, model.encoder.tokens[...]).astype(jnp.float32)
        log_sums = jax.nn.logsumexp(logits, -1)
        allowed = logits + steering.boosts(places, now.pointers) if steering else logits
        allowed = _bar(allowed, now.tokens, step, special_ids, how.no_repeat)
        ending = Choice(jnp.indices(newest.shape)[1], jnp.full_like(newest, special_ids.sep))
        if how.top_p is None:
            totals = now.totals - jnp.where(now.done, 0, log_sums)
            choice = selection.search(
                allowed, totals, now.done, special_ids.sep, how.groups, how.diversity
            )
        else:
            drawn = selection.sample(allowed, keys ^ scramble(step.astype(jnp.uint32)), how.top_p)
            choice = ending._replace(tokens=drawn)
        choice = jax.tree.map(partial(jnp.where, step == longest), ending, choice)

        at = jnp.arange(len(newest))[:, None], choice.parents
        now = jax.tree.map(itemgetter(at), now._replace(seen=seen))
        tokens = jnp.where(now.done, special_ids.sep, choice.tokens)
        gain = jnp.where(
            allowed[*at, tokens] > NEVER / 2, logits[*at, tokens] - log_sums[at], NEVER
        )
        done = tokens == special_ids.sep
        now = now._replace(
            tokens=now.tokens.at[..., step].set(tokens),
            lengths=now.lengths + ~done,
            totals=now.totals + jnp.where(now.done, 0, gain),
            done=done,
            pointers=steering.moved(places, now.pointers, tokens) if steering else now.pointers,
        )
        return step + 1, _Rows(places, keys, cache, now)

    last = _until_done(one_step, _start(cache, special_ids, how, longest, keys))
    return Decoded(Texts(last.tokens[..., :-1], last.lengths), last.totals)


def _start(
    cache: Cache, special_ids: SpecialIds, how: Decoding, longest: int, keys: Array
) -> _Rows:
    rows, beams, source = len(keys), how.width, cache.source
    zeros, room = jnp.zeros((rows, beams), jnp.int32), (longest + 2) * beams
    # A group's beams start out equal, so only one of them is live.
    is_spare = (jnp.arange(beams) % (beams // how.groups) > 0) & (how.top_p is None)
    first = _Beams(
        tokens=jnp.full((rows, beams, longest + 1), special_ids.sep, jnp.int32),
        lengths=zeros,
        totals=jnp.where(is_spare, jnp.float32(NEVER), zeros),
        done=(source.lengths == 0)[:, None] | (zeros > 0),  # A row that only fills the batch.
        seen=jnp.repeat(widened(source.real, room, 1)[:, None], beams, 1),
        pointers=zeros,
    )
    rng = DropoutRng.for_rows(jnp.uint32(0), keys, beams)
    return _Rows(jnp.arange(rows)[:, None], rng.keys, cache.with_room(room), first)


def _until_done(one_step: Callable[[Any], Any], rows: _Rows) -> _Beams:
    """A few long outputs would hold up a whole batch, so the last quarter goes on alone."""

    def unfinished(rows: _Rows) -> Array:
        return ~rows.beams.done.all(1)

    def until(left: int, step: Array, rows: _Rows) -> tuple[Array, _Rows]:
        return jax.lax.while_loop(lambda at: unfinished(at[1]).sum() > left, one_step, (step, rows))

    few = len(rows.places) // 4
    step, rows = until(few, jnp.int32(0), rows)
    if not few:
        return rows.beams
    kept = jnp.argsort(~unfinished(rows))[:few]
    _, rest = until(0, step, jax.tree.map(itemgetter(kept), rows))
    merged: _Beams = jax.tree.map(lambda old, new: old.at[kept].set(new), rows.beams, rest.beams)
    return merged


def _bar(
    logits: Logits, tokens: Array, step: Array, special_ids: SpecialIds, no_repeat: int
) -> Logits:
    """Special pieces, an empty output, and what would repeat a run of `no_repeat` pieces."""
    barred = jnp.array(
        [special_ids.pad, special_ids.unk, special_ids.cls, special_ids.mask, special_ids.sep]
    )
    barred = barred.at[-1].set(jnp.where(step == 0, special_ids.sep, special_ids.pad))
    barred = jnp.broadcast_to(barred, (*tokens.shape[:2], len(barred)))
    if no_repeat:
        again = jnp.where(selection.repeats(tokens, step, no_repeat), tokens, special_ids.pad)
        barred = jnp.concatenate([barred, again], -1)
    rows, beams, _ = jnp.indices(barred.shape, sparse=True)
    return logits.at[rows, beams, barred].set(NEVER)
