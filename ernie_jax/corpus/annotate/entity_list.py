"""A user's list of names, and finding them in a text."""

from collections.abc import Sequence

import numpy as np

from ernie_jax.corpus import ragged
from ernie_jax.corpus.annotate.words import Mask, Text, find_atoms
from ernie_jax.corpus.hashing import Indices, Keys, mix
from ernie_jax.errors import UserError
from ernie_jax.io import files, lines
from ernie_jax.io.tables import formats
from ernie_jax.io.tables.columns import Column
from ernie_jax.io.text import clean

_COLUMN = Column(("name", "entity", "term", "text"))


def read_names(name: str, encoding: str) -> list[str]:
    """Reads one name from each line, up to any tab, or from a table's `name` column."""
    path = files.path_of(name)
    if lines.suffix_of(path) in formats.SUFFIXES:
        cells = (str(cell or "") for _, (cell,) in formats.read_rows(path, [_COLUMN], encoding))
    else:
        cells = (line.strip().partition("\t")[0] for line in lines.read_lines(path, encoding))
    if not (names := sorted({" ".join(clean(cell).split()) for cell in cells} - {""})):
        raise UserError(f"--entities {name} holds no names.")
    return names


class NameList:
    """A trie of hashed names, matched from every position of a text at once."""

    def __init__(self, names: Sequence[str]) -> None:
        starts, _, keys = find_atoms(Text("\n".join(names)))
        bounds = np.searchsorted(starts, ragged.offsets_of([len(name) + 1 for name in names]))
        at, ends, state = bounds[:-1] + 1, bounds[1:], keys[bounds[:-1]]
        # For each length, the keys of the names' prefixes and of the complete names.
        self._levels: list[tuple[Keys, Keys]] = []
        while len(at):
            self._levels.append((np.unique(state), np.unique(state[at == ends])))
            more = at < ends
            at, ends, state = at[more] + 1, ends[more], mix(state[more], keys[at[more]])

    def find(self, text: Text) -> Indices:
        """Returns the (start, end) character span of every occurrence, ignoring letter case."""
        starts, ends, keys = find_atoms(text)
        first, state, spans = np.arange(len(keys)), keys, []
        for length, (prefixes, names) in enumerate(self._levels, 1):
            alive = _isin_sorted(state, prefixes)
            first, state = first[alive], state[alive]
            matched = first[_isin_sorted(state, names)]
            spans.append(np.stack([starts[matched], ends[matched + length - 1]], 1))
            more = first + length < len(keys)
            first, state = first[more], mix(state[more], keys[first[more] + length])
        return np.concatenate(spans)


def _isin_sorted(keys: Keys, ordered: Keys) -> Mask:
    if not len(ordered):
        return np.zeros(len(keys), np.bool_)
    is_member: Mask = ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys
    return is_member
