"""Clean documents on disk, with an index, between reading the input and annotating it.

Reading is cheap and annotating is not. With the text spooled, shard boundaries, the held-out
split and the sample all follow from the index: they depend on the clean text alone, and one
huge file spreads over every worker.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from ernie_jax.corpus.documents import Document, clean, language_of
from ernie_jax.corpus.hashing import Indices
from ernie_jax.corpus.inputs import Input

ENTRY = np.dtype(
    [
        ("hash", "u8"),
        ("offset", "i8"),
        ("size", "i8"),
        ("source", "i4"),
        ("language", "u1"),
        ("clicked", "?"),
    ]
)
Entries = NDArray[np.void]
_PART_BYTES = 8 << 20


class Slice(NamedTuple):
    """Some documents of one part of the spool."""

    part: Path
    entries: Entries


@dataclass
class Spool:
    parts: list[Path] = field(default_factory=list)
    documents: int = 0
    size: int = 0
    empty: int = 0
    layouts: Counter[str] = field(default_factory=Counter)

    def extend(self, other: "Spool") -> None:
        self.parts += other.parts
        self.documents += other.documents
        self.size += other.size
        self.empty += other.empty
        self.layouts += other.layouts

    def __iter__(self) -> Iterator[Slice]:
        return (Slice(part, np.load(part.with_suffix(".npy"))) for part in self.parts)


def write(
    inputs: Sequence[tuple[int, Input]], prefix: Path, limit: int | None, by_title: bool
) -> Spool:
    """Spools numbered inputs. `by_title` hashes queries, so each stays on one side of a split."""
    spool = Spool()
    documents = itertools.islice(_clean_documents(inputs, spool), limit)
    for first in documents:
        part = prefix.with_name(f"{prefix.name}-{len(spool.parts)}.text")
        entries, offset = [], 0
        with part.open("wb") as file:
            for source, (text, title, clicked) in itertools.chain([first], documents):
                head, body = title.encode(), text.encode()
                size = file.write(b"\0".join((head, body)))
                content = xxhash.xxh3_64_intdigest(head if by_title else body)
                language = language_of(title if by_title else text)
                entries.append((content, offset, size, source, language, clicked))
                if (offset := offset + size) >= _PART_BYTES:
                    break
        np.save(part.with_suffix(".npy"), np.array(entries, ENTRY))
        spool.extend(Spool([part], len(entries), offset))
    return spool


def _clean_documents(
    inputs: Sequence[tuple[int, Input]], spool: Spool
) -> Iterator[tuple[int, Document]]:
    for source, item in inputs:
        for text, title, clicked in item.read(spool.layouts):
            if text := clean(text):
                yield source, Document(text, clean(title), clicked)
            else:
                spool.empty += 1


def read(slices: Iterable[Slice]) -> list[Document]:
    documents = []
    for part, entries in slices:
        with part.open("rb") as file:
            for offset, size, clicked in entries[["offset", "size", "clicked"]].tolist():
                file.seek(offset)
                title, _, text = file.read(size).decode().partition("\0")
                documents.append(Document(text, title, clicked))
    return documents


def groups_of(slices: Iterable[Slice], smallest: int = 4) -> Indices:
    """Numbers documents by language and input file: negatives are drawn within a group.

    Files with few documents have no negatives to offer, so they pool by language.
    """
    entries = np.concatenate([entries for _, entries in slices])
    language = entries["language"].astype(np.int64)
    keys = (entries["source"].astype(np.int64) + 1) << 8 | language
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return np.unique(np.where(sizes[groups] < smallest, language, keys), return_inverse=True)[1]
