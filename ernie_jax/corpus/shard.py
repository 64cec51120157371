"""A shard of a corpus: token ids with their annotations, and the file that stores them."""

import json
import mmap
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from numpy.typing import NDArray

from ernie_jax.errors import UserError
from ernie_jax.io import files

# The bits of `Shard.flags`. A unit is a word, phrase or entity that is masked as a whole.
WORD_START = 1
UNIT_START = 2
LEXICAL = 4  # A word or number, not punctuation.
HAS_CASE = 8
CAPITALIZED = 16
ENTITY = 32
PHRASE = 64

_DTYPES = {"U8": "u1", "U16": "<u2", "U32": "<u4", "I32": "<i4", "I64": "<i8"}


@dataclass(frozen=True)
class Shard:
    """Token arrays hold the documents first, followed by titles and rewritten sentences."""

    tokens: NDArray[np.uint16 | np.uint32]
    flags: NDArray[np.uint8]
    # At a word's first token, the offset to its next occurrence in the document. The last one
    # points back to the first, so they form a cycle, and a word that occurs once holds 0.
    next_use: NDArray[np.int32]
    sentences: NDArray[np.int64]  # Each sentence's first token, then the end of the last.
    paragraphs: NDArray[np.int64]  # Each paragraph's first sentence, then the sentence count.
    documents: NDArray[np.int64]  # Each document's first sentence, then the sentence count.
    groups: NDArray[np.int64]  # Documents of the same language and source share a group id.
    # One row for each mined pair: the first part's start and end, the second's, and the class.
    discourse: NDArray[np.int64]
    relevance: NDArray[np.int64]

    def write(self, path: Path) -> str:
        """Writes the shard, and returns the file's checksum."""
        arrays = {f.name: np.ascontiguousarray(getattr(self, f.name)) for f in fields(self)}
        content = safetensors.numpy.save(arrays)
        files.write_bytes(path, content)
        return xxhash.xxh3_64_hexdigest(content)

    @classmethod
    def open(cls, path: Path, checksum: str) -> "Shard":
        """Memory-maps the file, which the safetensors library would copy instead."""
        try:
            with path.open("rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except FileNotFoundError:
            raise shard_error(path, "missing") from None
        except ValueError:
            raise shard_error(path, "empty") from None
        return cls.parse(content, checksum, path)

    @classmethod
    def parse(cls, content: bytes | mmap.mmap, checksum: str, path: Path) -> "Shard":
        if xxhash.xxh3_64_hexdigest(content) != checksum:
            raise shard_error(path, "damaged")
        body = 8 + int.from_bytes(content[:8], "little")
        arrays: dict[str, Any] = {}
        for name, info in json.loads(content[8:body]).items():
            start, end = info["data_offsets"]
            data = memoryview(content)[body + start : body + end]
            arrays[name] = np.frombuffer(data, _DTYPES[info["dtype"]]).reshape(info["shape"])
        arrays.setdefault("paragraphs", arrays["documents"])  # Version 1 has no paragraphs.
        return cls(**arrays)


def shard_error(path: Path, why: str) -> UserError:
    return UserError(f"The shard {path} is {why}. Restore it, or run prepare again.")
