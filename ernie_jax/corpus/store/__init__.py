"""A prepared corpus: its manifest, its vocabulary and its shards."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, TypedDict

import msgspec
import xxhash

from ernie_jax.corpus.shard import Shard
from ernie_jax.corpus.store import shard_cache
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.io import files, stored

VERSION = 2
MANIFEST = "corpus.json"
TRAIN, VALIDATION = "train", "validation"

_Name = Annotated[str, msgspec.Meta(max_length=1000)]
Counts = dict[_Name, stored.Count]


class ShardRow(TypedDict):
    file: stored.FileName
    # The checksum is also the file name of the shard's copy in the local cache.
    checksum: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    counts: Counts


class Splits(TypedDict):
    train: list[ShardRow]
    validation: list[ShardRow]


class Manifest(TypedDict):
    """The schema of corpus.json."""

    version: int
    languages: Counts
    plain_text_layouts: Counts
    skipped: Counts
    click_log: bool
    phrases: stored.Count
    markers: Annotated[list[_Name], msgspec.Meta(min_length=1, max_length=10_000)]
    splits: Splits


@dataclass(frozen=True)
class ShardInfo:
    folder: Path
    file: str
    checksum: str
    counts: Counter[str]

    @property
    def path(self) -> Path:
        return self.folder / self.file

    def open(self) -> Shard:
        source = shard_cache.shared() if files.is_remote(self.path) else Shard
        return source.open(self.path, self.checksum)

    def prefetch(self) -> None:
        if files.is_remote(self.path):
            shard_cache.shared().prefetch(self.path, self.checksum)


class Corpus:
    def __init__(self, folder: str | Path) -> None:
        self.folder = files.path_of(folder)
        path = self.folder / MANIFEST
        self.manifest = stored.convert(files.read_manifest(path, "corpus", VERSION), Manifest, path)
        splits = self.manifest["splits"]
        self.shards = {
            split: [
                ShardInfo(self.folder, row["file"], row["checksum"], Counter(row["counts"]))
                for row in rows
            ]
            for split, rows in ((TRAIN, splits["train"]), (VALIDATION, splits["validation"]))
        }

    @classmethod
    def of(cls, corpus: "str | Path | Corpus") -> "Corpus":
        return corpus if isinstance(corpus, Corpus) else cls(corpus)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.folder)

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for corpora with the same content, wherever they are stored."""
        content = [self.vocabulary.definition, self.manifest["splits"]]
        return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())

    @cached_property
    def counts(self) -> dict[str, Counter[str]]:
        """The totals of the shards' counts, for each split."""
        totals: dict[str, Counter[str]] = {split: Counter() for split in self.shards}
        for split, shards in self.shards.items():
            for shard in shards:
                totals[split].update(shard.counts)
            longest = (shard.counts["longest_document"] for shard in shards)
            totals[split]["longest_document"] = max(longest, default=0)
        return totals
