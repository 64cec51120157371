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

# Bounds on the runs of held-out lines, to keep them to a second or two and 32 MB.
_MOST_RUNS, _LONGEST_RUN = 4_000_000, 256


@dataclass(frozen=True)
class Part:
    """The text or the click log of one split."""

    split: str
    is_clicks: bool
    slices: Callable[[], Iterable[Slice]]


def split(
    text: Spool,
    given: Spool,
    clicks: Spool,
    settings: CorpusSettings,
    keep_repeats: bool,
    skipped: Counter[str],
) -> tuple[list[Part], Spool]:
    """The parts, and the text that they are drawn from. `given` is the user's held-out text."""
    share, most = settings.held_out_share, settings.held_out_bytes
    distinct = without_repeats(text)
    kept = text if keep_repeats else distinct
    held_from = without_repeats(given) if given.documents else distinct
    if given.documents:
        held = np.concatenate([entries["hash"] for _, entries in held_from])
        skipped["repeated documents in --validation"] += given.documents - held_from.documents
        barred = np.union1d(held, np.fromiter(_runs_of_lines(given), np.uint64))
    else:
        barred = held = held_out_hashes(distinct, share, most)
    queries = held_out_hashes(clicks, share / 2, most // 8)

    matches, trained = (
        sum(len(entries) for _, entries in with_hashes(spool, barred, is_held))
        for spool, is_held in ((text, True), (kept, False))
    )
    if not trained:
        raise UserError("Every document is also in --validation, so none is left to train on.")
    skipped["copies of held-out documents"] += matches - (0 if given.documents else len(held))
    skipped["repeated documents (see --keep-repeats)"] += text.documents - matches - trained
    parts = [
        Part(TRAIN, False, lambda: with_hashes(kept, barred, False)),
        Part(TRAIN, True, lambda: with_hashes(clicks, queries, False)),
        Part(VALIDATION, False, lambda: with_hashes(held_from, held, True)),
        Part(VALIDATION, True, lambda: with_hashes(clicks, queries, True)),
    ]
    return parts, kept


def _runs_of_lines(given: Spool) -> Iterator[int]:
    """The hashes of the documents that another layout could make of the same lines."""
    share = _MOST_RUNS // len(given.parts)
    for some in given:
        texts = (document.text for document in read([some]))
        lines = [words for text in texts for line in text.split("\n") if (words := identity(line))]
        longest = min(_LONGEST_RUN, share // len(lines))
        for start in range(len(lines) if longest else 0):
            run = xxhash.xxh3_64()
            for line in lines[start : start + longest]:
                run.update(line)
                yield run.intdigest()
