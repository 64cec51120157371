"""The decoding loop: run a cached step, ban or boost tokens, and select the next ones."""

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
from ernie_jax.adapt.generation.cache import Cache, Texts, advance, pad_axis
from ernie_jax.adapt.generation.selection import BANNED_LOGIT, Choice, Logits
from ernie_jax.model.dropout import DropoutRng, scramble
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.model import Model

RowIndices = Int[Array, "rows 1"]
Pointers = Int[Array, "rows beams"]


class SpecialIds(NamedTuple):
    """The ids of the special tokens."""

    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


class Steering(Protocol):
    """Boosts tokens according to a pointer that each hypothesis has. Pointers start at 0.

    `rows` holds the batch indices of the rows that are still being decoded.
    """

    def boosts(self, rows: RowIndices, pointers: Pointers) -> Logits: ...

    def moved(self, rows: RowIndices, pointers: Pointers, tokens: Array) -> Pointers: ...


class Decoded(NamedTuple):
    texts: Texts  # [row, beam, token]
    totals: Float[Array, "rows beams"]  # Log-probabilities, with the closing [SEP] and no boosts.

    @property
    def is_live(self) -> Array:
        """Marks real hypotheses. With few tokens to choose from, some beams hold none."""
        return self.totals > BANNED_LOGIT / 2

    def scores(self, length_penalty: float) -> Array:
        return self.totals / (self.texts.lengths + 1) ** length_penalty


class _Beams(NamedTuple):
    tokens: Array
    lengths: Array
    totals: Array
    done: Array
    seen: Array  # The cache slots that hold the beam's source and its tokens.
    pointers: Pointers


class _Rows(NamedTuple):
    indices: RowIndices
    keys: UInt32[Array, "rows beams"]
    cache: Cache
    beams: _Beams


def decode(
    model: Model,
    cache: Cache,
    backend: Backend,
    special_ids: SpecialIds,
    config: Decoding,
    longest: int,
    keys: UInt32[Any, " rows"],
    steering: Steering | None = None,
) -> Decoded:
    """Decodes hypotheses of 1 to `longest` tokens for each source. `keys` seed the sampling."""

    def one_step(state: tuple[Array, _Rows]) -> tuple[Array, _Rows]:
        step, (rows, keys, cache, beams) = state
        newest = jnp.where(step == 0, special_ids.cls, beams.tokens[..., step - 1])
        pairs = jnp.stack([newest, jnp.full_like(newest, special_ids.mask)], 1)
        cache, states, seen = advance(model, cache, pairs, step, beams.seen, backend)
        logits = model.heads[HEAD](states, model.encoder.tokens[...]).astype(jnp.float32)
        log_sums = jax.nn.logsumexp(logits, -1)
        allowed = logits + steering.boosts(rows, beams.pointers) if steering else logits
        allowed = _ban_tokens(allowed, beams.tokens, step, special_ids, config.no_repeat)
        ending = Choice(jnp.indices(newest.shape)[1], jnp.full_like(newest, special_ids.sep))
        if config.top_p is None:
            totals = beams.totals - jnp.where(beams.done, 0, log_sums)
            choice = selection.search(
                allowed, totals, beams.done, special_ids.sep, config.groups, config.diversity
            )
        else:
            ids = selection.sample(allowed, keys ^ scramble(step.astype(jnp.uint32)), config.top_p)
            choice = ending._replace(tokens=ids)
        choice = jax.tree.map(partial(jnp.where, step == longest), ending, choice)

        at = jnp.arange(len(newest))[:, None], choice.parents
        beams = jax.tree.map(itemgetter(at), beams._replace(seen=seen))
        tokens = jnp.where(beams.done, special_ids.sep, choice.tokens)
        log_prob = jnp.where(
            allowed[*at, tokens] > BANNED_LOGIT / 2,
            logits[*at, tokens] - log_sums[at],
            BANNED_LOGIT,
        )
        done = tokens == special_ids.sep
        beams = beams._replace(
            tokens=beams.tokens.at[..., step].set(tokens),
            lengths=beams.lengths + ~done,
            totals=beams.totals + jnp.where(beams.done, 0, log_prob),
            done=done,
            pointers=steering.moved(rows, beams.pointers, tokens) if steering else beams.pointers,
        )
        return step + 1, _Rows(rows, keys, cache, beams)

    last = _until_done(one_step, _start(cache, special_ids, config, longest, keys))
    return Decoded(Texts(last.tokens[..., :-1], last.lengths), last.totals)


def _start(
    cache: Cache, special_ids: SpecialIds, config: Decoding, longest: int, keys: Array
) -> _Rows:
    rows, beams, source = len(keys), config.width, cache.source
    zeros, room = jnp.zeros((rows, beams), jnp.int32), (longest + 2) * beams
    # A group's beams start out equal, so only one of them is live.
    is_duplicate = (jnp.arange(beams) % (beams // config.groups) > 0) & (config.top_p is None)
    first = _Beams(
        tokens=jnp.full((rows, beams, longest + 1), special_ids.sep, jnp.int32),
        lengths=zeros,
        totals=jnp.where(is_duplicate, jnp.float32(BANNED_LOGIT), zeros),
        done=(source.lengths == 0)[:, None] | (zeros > 0),  # A padding row is done.
        seen=jnp.repeat(pad_axis(source.real, room, 1)[:, None], beams, 1),
        pointers=zeros,
    )
    rng = DropoutRng.for_rows(jnp.uint32(0), keys, beams)
    return _Rows(jnp.arange(rows)[:, None], rng.keys, cache.with_free_slots(room), first)


def _until_done(one_step: Callable[[Any], Any], rows: _Rows) -> _Beams:
    """Decodes to the end. The slowest quarter of the rows finishes in a smaller batch."""

    def unfinished(rows: _Rows) -> Array:
        return ~rows.beams.done.all(1)

    def until(left: int, step: Array, rows: _Rows) -> tuple[Array, _Rows]:
        return jax.lax.while_loop(lambda at: unfinished(at[1]).sum() > left, one_step, (step, rows))

    quarter = len(rows.indices) // 4
    step, rows = until(quarter, jnp.int32(0), rows)
    if not quarter:
        return rows.beams
    kept = jnp.argsort(~unfinished(rows))[:quarter]
    _, rest = until(0, step, jax.tree.map(itemgetter(kept), rows))
    merged: _Beams = jax.tree.map(lambda old, new: old.at[kept].set(new), rows.beams, rest.beams)
    return merged


def _ban_tokens(
    logits: Logits, tokens: Array, step: Array, special_ids: SpecialIds, no_repeat: int
) -> Logits:
    """Bans special tokens, an empty output, and repeats of any n-gram of size `no_repeat`."""
    banned = jnp.array(
        [special_ids.pad, special_ids.unk, special_ids.cls, special_ids.mask, special_ids.sep]
    )
    banned = banned.at[-1].set(jnp.where(step == 0, special_ids.sep, special_ids.pad))
    banned = jnp.broadcast_to(banned, (*tokens.shape[:2], len(banned)))
    if no_repeat:
        repeats = jnp.where(selection.repeats(tokens, step, no_repeat), tokens, special_ids.pad)
        banned = jnp.concatenate([banned, repeats], -1)
    rows, beams, _ = jnp.indices(banned.shape, sparse=True)
    return logits.at[rows, beams, banned].set(BANNED_LOGIT)
