"""The training pass: each target token is predicted at a [MASK] that sees only earlier tokens.

A window is `[CLS] source [SEP]`, then `[CLS] [MASK] y1 [MASK] y2 ... [MASK]`. Each [MASK] has the
position of the token that it predicts (the last predicts [SEP]). No other token attends to it.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.windows import Window
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.data.schema import UNSCORED, Batch
from ernie_jax.model.dropout import dropout_rng
from ernie_jax.model.kernels.attention import Heads, masked_attention, same_example, within
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.kernels.norm import States
from ernie_jax.model.layers import Ids, gather
from ernie_jax.model.model import Model


def with_target(source: Window, target: Sequence[int], vocabulary: Vocabulary) -> Window:
    special, start = vocabulary.special, len(source.tokens)
    tokens = [id for real in (special["cls"], *target) for id in (real, special["mask"])]
    labels = np.full(start + len(tokens), UNSCORED)
    labels[start + 1 :: 2] = [*target, special["sep"]]
    return source._replace(
        tokens=source.tokens + tokens, first_length=start, label=labels, head_position=start + 1
    )


def source_of(window: Window) -> list[int]:
    return window.tokens[: window.first_length]


def target_of(window: Window) -> list[int]:
    return window.tokens[window.first_length + 2 :: 2]


def encode(
    model: Model, batch: Batch, backend: Backend, key: Array | None = None, only: Ids | None = None
) -> States:
    together, in_source = same_example(batch.segments)[:, 0], batch.sentence_ids == 0
    start = (together & in_source[:, None]).sum(-1)
    in_target = jnp.where(in_source, 0, batch.positions - start)
    positions = jnp.where(in_source, batch.positions, start + (in_target + 1) // 2)
    query, seen = batch.positions[:, :, None], batch.positions[:, None]
    is_earlier = (in_target % 2 == 0)[:, None] & (seen < query)
    mask = together & (in_source[:, None] | is_earlier | (seen == query))

    def attend(q: Heads, k: Heads, v: Heads, window: int | None) -> Heads:
        return masked_attention(q, k, v, (mask & within(window, positions, positions))[:, None])

    ids = batch.tokens, positions, batch.sentence_ids, batch.task
    return model.encoder.encode(*ids, attend, backend, dropout_rng(batch, key), only)


def logits_and_labels(
    model: Model, batch: Batch, backend: Backend, key: Array | None = None
) -> tuple[Float[Array, "rows slots padded_vocab"], Ids]:
    """Returns logits and labels for one of each two positions, since at most one is scored."""
    labels = batch.targets[HEAD].labels
    only = jnp.arange(0, labels.shape[1], 2) + (labels[:, ::2] == UNSCORED)
    states = encode(model, batch, backend, key, only)
    return model.heads[HEAD](states, model.encoder.tokens[...]), gather(labels, only)
