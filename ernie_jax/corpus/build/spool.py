"""The spool holds clean documents on disk, with an index, between reading and annotating.

Reading is cheap and annotating is not. With the text spooled, shard boundaries, the held-out
split and the sample all follow from the index: they depend on the clean text alone, and one
huge file spreads over every worker.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import xxhash
from numpy.typing import NDArray

from ernie_jax.corpus.build.inputs import Input
from ernie_jax.corpus.documents import Document, language_of
from ernie_jax.corpus.hashing import Indices
from ernie_jax.io import files, stored
from ernie_jax.io.prefetch import prefetch
from ernie_jax.io.text import clean, identity

ENTRY = np.dtype(
    [
        ("hash", "<u8"),
        ("offset", "<i8"),
        ("size", "<i8"),
        ("bare_size", "<i8"),  # Of the text that is hashed, so it is equal for copies.
        ("source", "<i4"),
        ("language", "u1"),
        ("clicked", "?"),
        ("by_line", "?"),
    ]
)
Entries = NDArray[np.void]
_PART_BYTES = 8 << 20
_THREADS = 16


class Slice(NamedTuple):
    """Some documents of one part of the spool."""

    part: Path
    entries: Entries

    @classmethod
    def whole(cls, part: Path) -> "Slice":
        return cls(part, np.frombuffer(files.read_bytes(part.with_suffix(".index")), ENTRY))

    def reference(self) -> "Reference":
        starts, ends = self.entries["offset"], self.entries["offset"] + self.entries["size"]
        return Reference(self.part, np.setxor1d(starts, ends).tolist())


class Reference(NamedTuple):
    """A slice in few enough bytes to send to a worker."""

    part: Path
    bounds: list[int]  # Where each run of its documents starts and ends.

    def load(self) -> Slice:
        entries = Slice.whole(self.part).entries
        return Slice(
            self.part, entries[np.searchsorted(self.bounds, entries["offset"], "right") % 2 == 1]
        )


class Receipt(TypedDict):
    parts: list[stored.FileName]
    documents: stored.Count
    empty: stored.Count
    layouts: dict[str, stored.Count]
    checksum: NotRequired[str]  # Of all that was written.


@dataclass
class Spool:
    parts: list[Path] = field(default_factory=list)
    documents: int = 0
    empty: int = 0
    layouts: Counter[str] = field(default_factory=Counter)
    dropped: NDArray[np.uint8] | None = None  # A bit for each document, set if it is dropped.

    def add(self, folder: Path, receipt: Receipt) -> None:
        self.parts += [folder / name for name in receipt["parts"]]
        self.documents += receipt["documents"]
        self.empty += receipt["empty"]
        self.layouts.update(receipt["layouts"])

    def __iter__(self) -> Iterator[Slice]:
        done = 0
        for part, entries in prefetch(Slice.whole, self.parts, _THREADS, _THREADS):
            if self.dropped is not None:
                numbers = np.arange(done, done := done + len(entries))
                entries = entries[self.dropped[numbers >> 3] >> (numbers & 7) & 1 == 0]
            yield Slice(part, entries)


def write(
    inputs: Sequence[tuple[int, Input]], prefix: Path, limit: int | None, by_title: bool
) -> Receipt:
    """Spools numbered inputs, and returns what `Spool.add` takes.

    `by_title` hashes queries, so that each stays on one side of a split.
    """
    spool, checksum = Spool(), xxhash.xxh3_128()
    documents = itertools.islice(_clean_documents(inputs, spool), limit)
    for first in documents:
        entries, content = [], bytearray()
        for source, words, document in itertools.chain([first], documents):
            text, title, clicked, by_line, spans = document
            offset = len(content)
            content += f"{title}\0{text}".encode()
            if spans:
                content += b"\0" + " ".join(map(str, spans)).encode()
            key = xxhash.xxh3_64_intdigest(identity(title) if by_title else words)
            size, language = len(content) - offset, language_of(title if by_title else text)
            entries.append((key, offset, size, len(words), source, language, clicked, by_line))
            if len(content) >= _PART_BYTES:
                break
        part = prefix.with_name(f"{prefix.name}-{len(spool.parts)}.text")
        index = np.array(entries, ENTRY).tobytes()
        for path, data in ((part, bytes(content)), (part.with_suffix(".index"), index)):
            files.write_bytes(path, data)
            checksum.update(data)
        spool.parts.append(part)
        spool.documents += len(entries)
    return Receipt(
        parts=[part.name for part in spool.parts],
        documents=spool.documents,
        empty=spool.empty,
        layouts=spool.layouts,
        checksum=checksum.hexdigest(),
    )


def _clean_documents(
    inputs: Sequence[tuple[int, Input]], spool: Spool
) -> Iterator[tuple[int, bytes, tuple[str, str, bool, bool, tuple[int, ...]]]]:
    """Yields each document with its input's number and its identity, as tuples for speed."""
    for source, item in inputs:
        for text, title, clicked, by_line, spans in item.read(spool.layouts):
            if words := identity(text := clean(text)):
                yield source, words, (text, title and clean(title), clicked, by_line, spans)
            else:
                spool.empty += 1


def read(slices: Iterable[Slice]) -> list[Document]:
    return list(itertools.chain.from_iterable(prefetch(_read, slices, _THREADS, _THREADS)))


def _read(selection: Slice) -> list[Document]:
    """Reads in one request, since a bucket's requests cost more than the unwanted bytes do."""
    entries, documents = selection.entries, []
    start, end = int(entries["offset"].min()), int((entries["offset"] + entries["size"]).max())
    content = files.read_bytes(selection.part, start, end)
    fields = entries[["offset", "size", "clicked", "by_line"]]
    for offset, size, clicked, by_line in fields.tolist():
        title, text, *rest = content[offset - start : offset - start + size].decode().split("\0")
        spans = tuple(map(int, rest[0].split())) if rest else ()
        documents.append(Document(text, title, clicked, by_line, spans))
    return documents


def groups_of(slices: Iterable[Slice], min_size: int = 4) -> Indices:
    """Numbers documents by language and input file: negatives are drawn within a group.

    Files with few documents have no negatives to offer, so they pool by language.
    """
    entries = np.concatenate([entries for _, entries in slices])
    language = entries["language"].astype(np.int64)
    keys = (entries["source"].astype(np.int64) + 1) << 8 | language
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return np.unique(np.where(sizes[groups] < min_size, language, keys), return_inverse=True)[1]
