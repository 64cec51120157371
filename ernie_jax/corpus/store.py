"""A prepared corpus: its manifest, its vocabulary and its shards."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash

from ernie_jax import files
from ernie_jax.corpus import shard_cache
from ernie_jax.corpus.shard import Shard
from ernie_jax.corpus.vocabulary import Vocabulary

VERSION = 1
MANIFEST = "corpus.json"
TRAIN, VALIDATION = "train", "validation"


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

    def fetch_ahead(self) -> None:
        if files.is_remote(self.path):
            shard_cache.shared().fetch_ahead(self.path, self.checksum)


class Corpus:
    def __init__(self, folder: str | Path) -> None:
        self.folder = files.path_of(folder)
        self.manifest: dict[str, Any] = files.read_manifest(
            self.folder / MANIFEST, "corpus", VERSION
        )
        self.shards = {
            split: [
                ShardInfo(self.folder, row["file"], row["checksum"], Counter(row["counts"]))
                for row in rows
            ]
            for split, rows in self.manifest["splits"].items()
        }

    @classmethod
    def of(cls, given: "str | Path | Corpus") -> "Corpus":
        return given if isinstance(given, Corpus) else cls(given)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.load(self.folder)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for corpora with the same content, wherever they lie."""
        content = [self.vocabulary.definition, self.manifest["splits"]]
        return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())

    @cached_property
    def counts(self) -> dict[str, Counter[str]]:
        """By split, the sums of its shards' counts."""
        totals: dict[str, Counter[str]] = {split: Counter() for split in self.shards}
        for split, shards in self.shards.items():
            for shard in shards:
                totals[split].update(shard.counts)
            longest = (shard.counts["longest_document"] for shard in shards)
            totals[split]["longest_document"] = max(longest, default=0)
        return totals
