"""Labelled pairs for IR relevance, from a click log or, without one, from documents' titles.

Both return rows of (query document, result document, class). A lead is a document's opening.
"""

import numpy as np

from ernie_jax.corpus import ragged
from ernie_jax.corpus.annotate.words import Mask, Words
from ernie_jax.corpus.hashing import Indices, Keys, below, factorize, key_of, mix

CLICKED, SHOWN, RANDOM = range(3)
# Words in more leads than this say little about similarity, and cost quadratic time.
_MAX_DOC_FREQ = 64
_TITLE_WEIGHT = 3.0
_DRAWS = 16


def from_clicks(queries: Keys, results: Keys, clicked: Mask, groups: Indices, key: int) -> Indices:
    """Returns every logged row, plus a never-shown result for a random half of the queries."""
    rows = np.arange(len(queries))
    logged = np.stack([rows, rows, np.where(clicked, CLICKED, SHOWN)], 1)
    queried = rows[below(key, np.full(len(rows), 2)) == 0]
    draws = _sample_negatives(queried, groups, key)
    unseen = ~np.isin(mix(queries[queried, None], results[draws]), mix(queries, results))
    return np.concatenate([logged, _first_valid(queried, draws, unseen, RANDOM)])


def stand_in(
    words: Words, titles: Indices, leads: Indices, title_keys: Keys, groups: Indices, key: int
) -> Indices:
    """Pairs each title with its own lead, a lexically similar lead and a random one.

    `titles` and `leads` hold each document's (start, end) word span. A title yields all three
    classes or none, so the query says nothing about the class.
    """
    close = _closest(words, titles, leads, title_keys, groups)
    queried = np.flatnonzero((titles[:, 1] > titles[:, 0]) & (close >= 0))
    draws = _sample_negatives(queried, groups, key)
    unrelated = (title_keys[draws] != title_keys[queried, None]) & (draws != close[queried, None])
    random = _first_valid(queried, draws, unrelated, RANDOM)
    queried = random[:, 0]
    positive = np.stack([queried, queried, np.full_like(queried, CLICKED)], 1)
    near = np.stack([queried, close[queried], np.full_like(queried, SHOWN)], 1)
    return np.concatenate([positive, near, random])


def _sample_negatives(queried: Indices, groups: Indices, key: int) -> Indices:
    """Samples `_DRAWS` random documents from the group of each query."""
    members, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    group = np.repeat(groups[queried], _DRAWS)
    picks = ragged.offsets_of(sizes)[group] + below(key_of(key, "others"), sizes[group])
    return members[picks].reshape(-1, _DRAWS)


def _first_valid(queried: Indices, draws: Indices, valid: Mask, label: int) -> Indices:
    picks = draws[np.arange(len(queried)), valid.argmax(1)]
    rows: Indices = np.stack([queried, picks, np.full_like(queried, label)], 1)[valid.any(1)]
    return rows


def _closest(
    words: Words, titles: Indices, leads: Indices, title_keys: Keys, groups: Indices
) -> Indices:
    """Returns each document's most similar other lead in its group by TF-IDF, or -1."""
    from scipy import sparse

    count = len(leads)
    spans = np.concatenate([leads, titles])
    rows = ragged.run_ids(spans[:, 1] - spans[:, 0])
    at = ragged.ranges(spans[:, 0], spans[:, 1] - spans[:, 0])
    rows, at = rows[words.lexical[at]], at[words.lexical[at]]
    terms, distinct = factorize(mix(words.keys[at], groups[rows % count].astype(np.uint64)))
    shape = (2 * count, len(distinct))
    has = (sparse.csr_array((np.ones(len(at)), (rows, terms)), shape) > 0).astype(np.float64)
    doc_freq = has[:count].sum(0)
    weights = has * np.where(
        doc_freq <= _MAX_DOC_FREQ, np.log1p(count / np.maximum(doc_freq, 1)), 0
    )
    weights = weights.tocsr()
    weights.eliminate_zeros()
    lead, title = weights[:count], weights[count:]
    # Without the norm, long leads would be close to everything and length would leak the class.
    norms = np.sqrt(np.maximum(has[:count].sum(1), 1))
    scores = ((lead + _TITLE_WEIGHT * title) @ lead.T).tocoo()
    other = title_keys[scores.row] != title_keys[scores.col]
    query, result = scores.row[other], scores.col[other]
    order = np.lexsort((result, -np.round(scores.data[other] / norms[result], 9), query))
    best = order[np.unique(query[order], return_index=True)[1]]
    close = np.full(count, -1)
    close[query[best]] = result[best]
    return close
