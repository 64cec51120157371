"""Query and title triples for IR relevance: from a click log, or a stand-in mined from titles.

Both return rows of (the query's document, the result's document, class).
"""

import numpy as np

from ernie_jax.corpus import ragged
from ernie_jax.corpus.annotate.words import Mask, Words
from ernie_jax.corpus.hashing import Indices, Keys, below, factorize, key_of, mix

CLICKED, SHOWN, RANDOM = range(3)
# Words in more leads than this say little about closeness, and cost quadratic time.
_MOST_LEADS = 64
_TITLE_WEIGHT = 3.0
_DRAWS = 16


def from_clicks(queries: Keys, results: Keys, clicked: Mask, groups: Indices, key: int) -> Indices:
    """Every logged row, and for every second one a result never shown for its query."""
    rows = np.arange(len(queries))
    logged = np.stack([rows, rows, np.where(clicked, CLICKED, SHOWN)], 1)
    asked = rows[below(key, np.full(len(rows), 2)) == 0]
    others = _others(asked, groups, key)
    fresh = ~np.isin(mix(queries[asked, None], results[others]), mix(queries, results))
    return np.concatenate([logged, _first_good(asked, others, fresh, RANDOM)])


def stand_in(
    words: Words, titles: Indices, leads: Indices, title_keys: Keys, groups: Indices, key: int
) -> Indices:
    """A title with its own lead, a lexically close lead and a random one.

    `titles` and `leads` are each document's (first, last + 1) words. A title gives all three
    classes or none, so the query says nothing about the class.
    """
    close = _closest(words, titles, leads, title_keys, groups)
    asked = np.flatnonzero((titles[:, 1] > titles[:, 0]) & (close >= 0))
    others = _others(asked, groups, key)
    unrelated = (title_keys[others] != title_keys[asked, None]) & (others != close[asked, None])
    random = _first_good(asked, others, unrelated, RANDOM)
    asked = random[:, 0]
    own = np.stack([asked, asked, np.full_like(asked, CLICKED)], 1)
    near = np.stack([asked, close[asked], np.full_like(asked, SHOWN)], 1)
    return np.concatenate([own, near, random])


def _others(asked: Indices, groups: Indices, key: int) -> Indices:
    """For each asked document, some random documents of its group."""
    members, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    group = np.repeat(groups[asked], _DRAWS)
    picks = ragged.offsets_of(sizes)[group] + below(key_of(key, "others"), sizes[group])
    return members[picks].reshape(-1, _DRAWS)


def _first_good(asked: Indices, others: Indices, good: Mask, label: int) -> Indices:
    picks = others[np.arange(len(asked)), good.argmax(1)]
    rows: Indices = np.stack([asked, picks, np.full_like(asked, label)], 1)[good.any(1)]
    return rows


def _closest(
    words: Words, titles: Indices, leads: Indices, title_keys: Keys, groups: Indices
) -> Indices:
    """For each document, the other lead of its group nearest by TF-IDF, or -1."""
    from scipy import sparse

    count = len(leads)
    spans = np.concatenate([leads, titles])
    rows = ragged.owners_of(spans[:, 1] - spans[:, 0])
    at = ragged.ranges(spans[:, 0], spans[:, 1] - spans[:, 0])
    rows, at = rows[words.lexical[at]], at[words.lexical[at]]
    terms, distinct = factorize(mix(words.keys[at], groups[rows % count].astype(np.uint64)))
    shape = (2 * count, len(distinct))
    has = (sparse.csr_array((np.ones(len(at)), (rows, terms)), shape) > 0).astype(np.float64)
    spread = has[:count].sum(0)
    weights = has * np.where(spread <= _MOST_LEADS, np.log1p(count / np.maximum(spread, 1)), 0)
    weights = weights.tocsr()
    weights.eliminate_zeros()
    lead, title = weights[:count], weights[count:]
    # Without the norm, long leads would be close to everything and length would tell the class.
    norms = np.sqrt(np.maximum(has[:count].sum(1), 1))
    scores = ((lead + _TITLE_WEIGHT * title) @ lead.T).tocoo()
    other = title_keys[scores.row] != title_keys[scores.col]
    query, result = scores.row[other], scores.col[other]
    order = np.lexsort((result, -np.round(scores.data[other] / norms[result], 9), query))
    best = order[np.unique(query[order], return_index=True)[1]]
    close = np.full(count, -1)
    close[query[best]] = result[best]
    return close
