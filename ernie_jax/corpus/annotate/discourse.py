"""Mining pairs of adjacent sentences, labelled by the discourse marker removed from the second."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ernie_jax.corpus.annotate.markers import MARKERS, find_marker, looks_marked
from ernie_jax.corpus.hashing import Indices, uniform

# Each class is capped at the count of the marker with this frequency rank, or at `_MIN_CAP`.
_RANK_OF_CAP = 8
_MIN_CAP = 20
_MIN_REST_LENGTH = 6


class Pair(NamedTuple):
    first: int  # The index of the first sentence.
    second: str  # The second sentence, without its marker.
    marker: int


def keep_rates(sentences: Sequence[str]) -> NDArray[np.float64]:
    """Returns each class's keep probability, so that frequent markers do not dominate."""
    counts = np.bincount([find_marker(s)[0] for s in sentences], minlength=len(MARKERS))
    seen = np.sort(counts[1:][counts[1:] > 0])[::-1]
    cap = max(_MIN_CAP, seen[:_RANK_OF_CAP].min()) if len(seen) else 0
    rates: NDArray[np.float64] = np.minimum(1, cap / np.maximum(counts, 1))
    return rates


def mine_pairs(
    sentences: Sequence[str], documents: Indices, rates: NDArray[np.float64], key: int
) -> Iterator[Pair]:
    matches = np.array([find_marker(s) for s in sentences], np.int64).reshape(-1, 2)
    kept = uniform(key, len(sentences)) < rates[matches[:, 0]]
    kept[documents[:-1]] = False
    for index in np.flatnonzero(kept).tolist():
        marker, cut = matches[index].tolist()
        rest = sentences[index][cut:].strip()
        # Every class gets the same filter and capitalization, so that neither leaks the label.
        if len(rest) >= _MIN_REST_LENGTH and rest[0].isalnum() and not looks_marked(rest):
            yield Pair(index - 1, rest[0].upper() + rest[1:], marker)
