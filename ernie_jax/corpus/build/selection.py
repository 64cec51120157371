"""Choosing documents from the spool's index: the held-out split, the sample and the shards."""

from collections.abc import Iterable, Iterator

import numpy as np

from ernie_jax.corpus.build.spool import ENTRY, Entries, Slice, Spool
from ernie_jax.corpus.documents import LANGUAGES
from ernie_jax.corpus.hashing import Keys, mix

# With fewer documents, holding out two would leave too little to train on.
_MIN_DOCUMENTS_TO_SPLIT = 4


def held_out_hashes(spool: Spool, share: float, max_bytes: int) -> Keys:
    """Returns the lowest content hashes that fit the budget, whose sizes ignore white space."""
    best = np.empty(0, ENTRY)
    min_count = 4 if spool.documents >= 20 else 2
    budget = min(int(share * sum(int(e["bare_size"].sum()) for _, e in spool)), max_bytes)
    for _, entries in spool:
        best = np.concatenate([best, entries])
        best = best[np.unique(best["hash"], return_index=True)[1]]
        # A document that would fill the split alone is taken only when there is no other.
        best = best[np.argsort(best["bare_size"] > max_bytes // min_count, kind="stable")]
        chosen = max(min_count, int(np.searchsorted(np.cumsum(best["bare_size"]), budget, "right")))
        best = best[: chosen + _MIN_DOCUMENTS_TO_SPLIT]
    if len(best) < _MIN_DOCUMENTS_TO_SPLIT:
        return np.empty(0, np.uint64)
    hashes: Keys = best["hash"][: min(chosen, len(best) - 2)]
    return hashes


def with_hashes(slices: Iterable[Slice], hashes: Keys, keep: bool) -> Iterator[Slice]:
    for part, entries in slices:
        yield Slice(part, entries[np.isin(entries["hash"], hashes) == keep])


def sample(slices: Iterable[Slice], budget: int) -> list[Slice]:
    """Returns about `budget` bytes of documents, chosen by hash, equally from each language.

    What a rare language cannot use of its share goes to the others.
    """
    parts = []
    best, part_of = np.empty(0, ENTRY), np.empty(0, np.int64)
    for number, (part, entries) in enumerate(slices):
        parts.append(part)
        best = np.concatenate([best, entries])
        part_of = np.concatenate([part_of, np.full(len(entries), number)])
        keep = _bytes_before(best) < budget
        best, part_of = best[keep], part_of[keep]
    order = np.lexsort((best["language"], _bytes_before(best)))
    sizes = best["size"][order]
    chosen = np.sort(order[np.cumsum(sizes) - sizes < budget])
    best, part_of = best[chosen], part_of[chosen]
    return [Slice(parts[number], best[part_of == number]) for number in np.unique(part_of)]


def _bytes_before(entries: Entries) -> np.ndarray:
    """Returns, for each document, the bytes of its language that the sample takes before it."""
    before = np.zeros(len(entries), np.int64)
    order = np.argsort(mix(entries["hash"], np.zeros(1, np.uint64)), kind="stable")
    for language in range(len(LANGUAGES)):
        members = order[entries["language"][order] == language]
        before[members] = np.cumsum(entries["size"][members]) - entries["size"][members]
    return before


def shards(slices: Iterable[Slice], total: int, shard_bytes: int) -> Iterator[list[Slice]]:
    """Cuts about `total` bytes into equal shards, so that the last one is not tiny."""
    count = max(1, -(-total // shard_bytes))
    shard: list[Slice] = []
    done = current = 0
    for part, entries in slices:
        starts = done + np.cumsum(entries["size"]) - entries["size"]
        done += int(entries["size"].sum())
        numbers = np.minimum(starts // (total // count + 1), count - 1)
        for number in np.unique(numbers):
            if number != current and shard:
                yield shard
                shard = []
            current = number
            shard.append(Slice(part, entries[numbers == number]))
    if shard:
        yield shard
