"""Dividing the spool into what is trained on and what is held out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import xxhash

from ernie_jax.corpus.build.repeats import without_repeats
from ernie_jax.corpus.build.selection import held_out_hashes, with_hashes
from ernie_jax.corpus.build.settings import CorpusSettings
from ernie_jax.corpus.build.spool import Slice, Spool, read
from ernie_jax.corpus.store import TRAIN, VALIDATION
from ernie_jax.errors import UserError
from ernie_jax.io.text import identity

# These bound the hashing of held-out lines to a second or two and 32 MB.
_MAX_RUNS, _MAX_RUN_LINES = 4_000_000, 256


@dataclass(frozen=True)
class Part:
    """The text or the click log of one split."""

    split: str
    is_clicks: bool
    slices: Callable[[], Iterable[Slice]]


def split(
    text: Spool,
    dev: Spool,
    clicks: Spool,
    settings: CorpusSettings,
    keep_repeats: bool,
    skipped: Counter[str],
) -> tuple[list[Part], Spool]:
    """Returns the parts, and the text that they are drawn from."""
    share, max_bytes = settings.held_out_share, settings.held_out_bytes
    distinct = without_repeats(text)
    kept = text if keep_repeats else distinct
    candidates = without_repeats(dev) if dev.documents else distinct
    if dev.documents:
        held_out = np.concatenate([entries["hash"] for _, entries in candidates])
        skipped["repeated documents in --validation"] += dev.documents - candidates.documents
        excluded = np.union1d(held_out, np.fromiter(_runs_of_lines(dev), np.uint64))
    else:
        excluded = held_out = held_out_hashes(distinct, share, max_bytes)
    queries = held_out_hashes(clicks, share / 2, max_bytes // 8)

    matches, trained = (
        sum(len(entries) for _, entries in with_hashes(spool, excluded, is_held))
        for spool, is_held in ((text, True), (kept, False))
    )
    if not trained:
        raise UserError("Every document is also in --validation, so none is left to train on.")
    skipped["copies of held-out documents"] += matches - (0 if dev.documents else len(held_out))
    skipped["repeated documents (see --keep-repeats)"] += text.documents - matches - trained
    parts = [
        Part(TRAIN, False, lambda: with_hashes(kept, excluded, False)),
        Part(TRAIN, True, lambda: with_hashes(clicks, queries, False)),
        Part(VALIDATION, False, lambda: with_hashes(candidates, held_out, True)),
        Part(VALIDATION, True, lambda: with_hashes(clicks, queries, True)),
    ]
    return parts, kept


def _runs_of_lines(dev: Spool) -> Iterator[int]:
    """Yields the hashes of the documents that another layout could make of the same lines."""
    share = _MAX_RUNS // len(dev.parts)
    for part in dev:
        texts = (document.text for document in read([part]))
        lines = [words for text in texts for line in text.split("\n") if (words := identity(line))]
        longest = min(_MAX_RUN_LINES, share // len(lines))
        for start in range(len(lines) if longest else 0):
            run = xxhash.xxh3_64()
            for line in lines[start : start + longest]:
                run.update(line)
                yield run.intdigest()
