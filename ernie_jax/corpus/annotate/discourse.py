"""Mining pairs of adjacent sentences, labelled by the marker cut from the second."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ernie_jax.corpus.annotate.markers import MARKERS, find_marker, looks_marked
from ernie_jax.corpus.hashing import Indices, uniform

# No class keeps more pairs than the marker of this rank has, or than this many.
_RANK_OF_CAP = 8
_LOWEST_CAP = 20
_SHORTEST_REST = 6


class Pair(NamedTuple):
    first: int  # The index of the first sentence.
    second: str  # The second one, without its marker.
    marker: int


def keep_rates(sentences: Sequence[str]) -> NDArray[np.float64]:
    """The share of each class to keep, so that the common ones do not swamp the rest."""
    counts = np.bincount([find_marker(s)[0] for s in sentences], minlength=len(MARKERS))
    seen = np.sort(counts[1:][counts[1:] > 0])[::-1]
    cap = max(_LOWEST_CAP, seen[:_RANK_OF_CAP].min()) if len(seen) else 0
    rates: NDArray[np.float64] = np.minimum(1, cap / np.maximum(counts, 1))
    return rates


def mine_pairs(
    sentences: Sequence[str], documents: Indices, rates: NDArray[np.float64], key: int
) -> Iterator[Pair]:
    found = np.array([find_marker(s) for s in sentences], np.int64).reshape(-1, 2)
    kept = uniform(key, len(sentences)) < rates[found[:, 0]]
    kept[documents[:-1]] = False
    for index in np.flatnonzero(kept).tolist():
        marker, cut = found[index].tolist()
        rest = sentences[index][cut:].strip()
        # The same tests and the same capital for every class, so that neither tells them apart.
        if len(rest) >= _SHORTEST_REST and rest[0].isalnum() and not looks_marked(rest):
            yield Pair(index - 1, rest[0].upper() + rest[1:], marker)
