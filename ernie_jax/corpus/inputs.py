"""From what the user typed to the files and data sets to read, each with its reader."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ernie_jax.corpus import readers
from ernie_jax.corpus.documents import Document
from ernie_jax.errors import UserError

TFDS = "tfds:"

_PLAIN = {".txt", ".text", ".md", ".rst", ""}
_NOT_PROSE = {".csv", ".tsv", ".parquet", ".arrow", ".pdf", ".docx", ".xlsx", ".zip", ".tar"}


@dataclass(frozen=True)
class Input:
    """`read` yields documents, and counts what it has to report in the Counter it is given."""

    size: int
    read: Callable[[Counter[str]], Iterator[Document]]


def find_inputs(
    names: Sequence[str], options: readers.Options, skipped: Counter[str], taken: set[Path]
) -> list[Input]:
    """Leaves out the files in `taken`, and adds its own to them."""
    files = []
    inputs = []
    for name in names:
        if name.startswith(TFDS):
            inputs.append(Input(0, partial(_read_tfds, name.removeprefix(TFDS), options)))
            continue
        found = list(_files_named(name, skipped))
        if not found:
            raise UserError(f"{name} holds no JSON Lines (.jsonl) or plain text (.txt) files.")
        for path in found:
            if path.resolve() in taken:
                skipped["files named twice, or used as --validation or --clicks"] += 1
            else:
                taken.add(path.resolve())
                files.append(path)
    for path in files:
        is_json = readers.suffix_of(path) in readers.JSON_LINES
        read = readers.read_json_lines if is_json else readers.read_plain_text
        inputs.append(Input(path.stat().st_size, partial(read, path, options)))
    if not inputs:
        raise UserError("Every input file is also --validation or --clicks; none is left to read.")
    return inputs


def has_many_text_files(names: Sequence[str]) -> bool:
    """If so, people mean a file to be a document."""
    local = (name for name in names if not name.startswith(TFDS))
    files = (path for name in local for path in _files_named(name, Counter()))
    return len({path for path in files if readers.suffix_of(path) not in readers.JSON_LINES}) >= 10


def _files_named(name: str, skipped: Counter[str]) -> Iterator[Path]:
    name = os.path.expanduser(name)
    if os.path.isfile(name):
        if (suffix := readers.suffix_of(Path(name))) in _NOT_PROSE:
            raise UserError(f"{name}: cannot read {suffix} files; give JSON Lines or plain text.")
        yield Path(name)
        return
    matches = [name] if os.path.isdir(name) else sorted(glob.glob(name, recursive=True))
    if not matches:
        raise UserError(f"{name}: no such file or folder.")
    for match in matches:
        for path in _walk(Path(match)):
            if (suffix := readers.suffix_of(path)) in readers.JSON_LINES | _PLAIN:
                yield path
            else:
                skipped[f"{suffix} files (not JSON Lines or plain text)"] += 1


def _walk(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith((".", "__MACOSX")) and not _is_our_output(child):
            yield from _walk(child)


def _is_our_output(path: Path) -> bool:
    """People keep corpora, runs and models beside their text; those are not more text."""
    return (path / "tokenizer.json").is_file()


def _read_tfds(name: str, options: readers.Options, notes: Counter[str]) -> Iterator[Document]:
    from ernie_jax.corpus.tfds import read_tfds  # Imports TensorFlow, which takes seconds.

    return read_tfds(name, options)
