"""Statistics of a shard, counted when it is written so that planning a run opens no shard."""

from collections import Counter

import numpy as np

from ernie_jax.corpus import ragged
from ernie_jax.corpus.hashing import Indices
from ernie_jax.corpus.shard import (
    CAPITALIZED,
    ENTITY,
    HAS_CASE,
    LEXICAL,
    UNIT_START,
    WORD_START,
    Shard,
)

MASKING_RATE = 0.15
# Any longer document has a unit that fits its masking budget.
_SHORT_DOCUMENT = 128


def distance_anchors(shard: Shard) -> tuple[Indices, Indices]:
    """Returns the anchors for sentence distance and their documents, sorted by group.

    An anchor is a sentence with a next sentence, a distant one, and another document with anchors
    in its group. In a document of three or four sentences the distant one can only be the last,
    which leaks the class, so such documents are used only in a shard with nothing longer.
    """
    sizes = np.diff(shard.documents)
    for counts in (np.where(sizes > 4, sizes - 1, 0), np.where(sizes > 4, sizes - 1, sizes - 2)):
        counts *= (counts > 0) & (np.bincount(shard.groups, counts > 0)[shard.groups] > 1)
        if counts.any():
            break
    order = np.argsort(shard.groups, kind="stable")
    return ragged.ranges(shard.documents[order], counts[order]), np.repeat(order, counts[order])


def count(shard: Shard) -> Counter[str]:
    end = int(shard.sentences[-1])
    flags = np.bincount(shard.flags[:end], minlength=256)
    sizes, lengths = np.diff(shard.documents), np.diff(shard.sentences)
    anchors = distance_anchors(shard)[0]

    def words(bit: int) -> int:
        return int(flags[np.arange(256) & (WORD_START | bit) == WORD_START | bit].sum())

    counts = Counter(
        tokens=end,
        documents=len(sizes),
        sentences=len(lengths),
        longest_document=int(sizes.max(initial=0)),
        divisible_tokens=int(np.diff(shard.sentences[shard.documents])[sizes > 1].sum()),
        words=words(LEXICAL),
        cased_words=words(HAS_CASE),
        capitalized_words=words(CAPITALIZED),
        entities=words(ENTITY | UNIT_START),
        unmaskable_documents=_count_unmaskable(shard),
        closed_sentences=_count_closed_sentences(shard),
        recurring_words=int(np.count_nonzero(shard.next_use[:end])),
        anchors=len(anchors),
        anchor_tokens=int(lengths[anchors].sum()),
    )
    for name, pairs in (("discourse", shard.discourse), ("relevance", shard.relevance)):
        counts[f"{name}_pairs"] = len(pairs)
        counts[f"{name}_tokens"] = int((pairs[:, [1, 3]] - pairs[:, [0, 2]]).sum())
    counts["marked_pairs"] = int(np.count_nonzero(shard.discourse[:, 4]))
    counts["pairs_of_commonest_marker"] = int(np.bincount(shard.discourse[:, 4]).max(initial=0))
    for label, pairs_of_class in enumerate(np.bincount(shard.relevance[:, 4])):
        counts[f"relevance_class_{label}"] = int(pairs_of_class)
    return +counts


def _count_unmaskable(shard: Shard) -> int:
    """Counts the documents too short for any of their units to be masked at the default rate."""
    bounds = shard.sentences[shard.documents]
    short = np.flatnonzero(np.diff(bounds) < _SHORT_DOCUMENT)
    sizes = np.diff(bounds)[short]
    starts_unit = shard.flags[ragged.ranges(bounds[short], sizes)] & UNIT_START > 0
    units, owners = np.flatnonzero(starts_unit), ragged.run_ids(sizes)[starts_unit]
    budgets = (MASKING_RATE * (sizes + 2)).astype(np.int64)
    fits = np.diff(units, append=len(starts_unit)) <= budgets[owners]
    return len(short) - len(np.unique(owners[fits]))


def _count_closed_sentences(shard: Shard) -> int:
    """Counts the sentences that share no word with a later sentence of their document."""
    end = int(shard.sentences[-1])
    reach = np.arange(end, dtype=np.int32) + shard.next_use[:end]
    return int((np.maximum.reduceat(reach, shard.sentences[:-1]) < shard.sentences[1:]).sum())
