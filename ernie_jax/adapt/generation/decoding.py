"""The one decoding loop: a cached step, what is barred or boosted, and a rule that selects."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from ernie_jax.adapt.config import Decoding
from ernie_jax.adapt.generation import selection
from ernie_jax.adapt.generation.cache import Cache, Texts, advance
from ernie_jax.adapt.generation.selection import NEVER, Choice, Logits
from ernie_jax.adapt.packing import HEAD
from ernie_jax.model.backend import Backend
from ernie_jax.model.dropout import Noise, scramble
from ernie_jax.model.heads import Model

Pointers = Int[Array, "rows beams"]


class Marks(NamedTuple):
    """The ids of the special pieces."""

    pad: int
    unk: int
    cls: int
    sep: int
    mask: int


class Steering(Protocol):
    """Boosts pieces by where each hypothesis's pointer is. Pointers start at 0."""

    def boosts(self, pointers: Pointers) -> Logits: ...

    def moved(self, pointers: Pointers, tokens: Array) -> Pointers: ...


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


def decode(
    model: Model,
    cache: Cache,
    backend: Backend,
    marks: Marks,
    how: Decoding,
    longest: int,
    keys: UInt32[Any, " rows"],
    steering: Steering | None = None,
) -> Decoded:
    """Several hypotheses for each source, of 1 to `longest` pieces. `keys` seed the sampling."""
    (rows, _), beams, source = cache.source.tokens.shape, how.width, cache.source
    room, is_sampled = (longest + 2) * beams, how.top_p is not None
    noise = Noise.for_rows(jnp.uint32(0), keys, beams).keys

    def one_step(state: tuple[Array, Cache, _Beams]) -> tuple[Array, Cache, _Beams]:
        step, cache, now = state
        newest = jnp.where(step == 0, marks.cls, now.tokens[..., step - 1])
        pairs = jnp.stack([newest, jnp.full_like(newest, marks.mask)], 1)
        cache, states, seen = advance(model, cache, pairs, step, now.seen, backend)
        logits = model.heads[HEAD](states, model.encoder.tokens[...]).astype(jnp.float32)
        log_sums = jax.nn.logsumexp(logits, -1)
        allowed = logits + steering.boosts(now.pointers) if steering else logits
        allowed = _bar(allowed, now.tokens, step, marks, how.no_repeat)
        must_end = (step == longest) & (jnp.arange(logits.shape[-1]) != marks.sep)
        allowed = jnp.where(must_end, NEVER, allowed)
        if how.top_p is None:
            totals = now.totals - jnp.where(now.done, 0, log_sums)
            choice = selection.search(
                allowed, totals, now.done, marks.sep, how.groups, how.diversity
            )
        else:
            drawn = selection.sample(allowed, noise ^ scramble(step.astype(jnp.uint32)), how.top_p)
            choice = Choice(jnp.broadcast_to(jnp.arange(beams), drawn.shape), drawn)

        at, tokens = (jnp.arange(rows)[:, None], choice.parents), choice.tokens
        now = jax.tree.map(lambda x: x[at], now._replace(seen=seen))
        tokens = jnp.where(now.done | (step == longest), marks.sep, tokens)
        gain = jnp.where(
            allowed[*at, choice.tokens] > NEVER / 2, logits[*at, tokens] - log_sums[at], NEVER
        )
        done = tokens == marks.sep
        return (
            step + 1,
            cache,
            now._replace(
                tokens=now.tokens.at[..., step].set(tokens),
                lengths=now.lengths + ~done,
                totals=now.totals + jnp.where(now.done, 0, gain),
                done=done,
                pointers=steering.moved(now.pointers, tokens) if steering else now.pointers,
            ),
        )

    zeros = jnp.zeros((rows, beams), jnp.int32)
    # A group's beams start out equal, so only one of them is live.
    is_spare = (jnp.arange(beams) % (beams // how.groups) > 0) & (not is_sampled)
    first = _Beams(
        tokens=jnp.full((rows, beams, longest + 1), marks.sep, jnp.int32),
        lengths=zeros,
        totals=jnp.where(is_spare, jnp.float32(NEVER), zeros),
        done=(source.lengths == 0)[:, None] | (zeros > 0),  # A row that only fills the batch.
        seen=jnp.repeat(jnp.pad(source.real, ((0, 0), (0, room)))[:, None], beams, 1),
        pointers=zeros,
    )
    start = jnp.int32(0), cache.with_room(room), first
    last = jax.lax.while_loop(lambda state: ~state[2].done.all(), one_step, start)[2]
    return Decoded(Texts(last.tokens[..., :-1], last.lengths), last.totals)


def _bar(logits: Logits, tokens: Array, step: Array, marks: Marks, no_repeat: int) -> Logits:
    """Special pieces, an empty output, and what would repeat a run of `no_repeat` pieces."""
    barred = jnp.array([marks.pad, marks.unk, marks.cls, marks.mask, marks.sep])
    barred = barred.at[-1].set(jnp.where(step == 0, marks.sep, marks.pad))
    barred = jnp.broadcast_to(barred, (*tokens.shape[:2], len(barred)))
    if no_repeat:
        again = jnp.where(selection.repeats(tokens, step, no_repeat), tokens, marks.pad)
        barred = jnp.concatenate([barred, again], -1)
    rows, beams, _ = jnp.indices(barred.shape, sparse=True)
    return logits.at[rows, beams, barred].set(NEVER)
