"""Resolving the user's inputs to the files, data sets and tables to read, each with its reader."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ernie_jax.corpus.build import model_folders, readers, saved_datasets, workspace
from ernie_jax.corpus.build.clicks import read_clicks
from ernie_jax.corpus.documents import Document
from ernie_jax.corpus.store import TRAIN, VALIDATION
from ernie_jax.errors import UserError
from ernie_jax.io import files
from ernie_jax.io.lines import suffix_of
from ernie_jax.io.tables import formats
from ernie_jax.io.tables.columns import MissingColumn
from ernie_jax.io.tables.memory import InMemory, Source, open_source

TFDS = "tfds:"

# With this many text files, each file is taken to be one document.
_MANY_FILES = 10
_MAX_NAME_BYTES = 255  # Longer names make a file system raise an error.
_PLAIN = {".txt", ".text", ".md", ".rst", ""}
_NOT_PROSE = {".pdf", ".doc", ".docx", ".xls", ".xlsx", ".zip", ".tar", ".tgz"}
_SPARK_MARKERS = {"_SUCCESS", "_metadata", "_common_metadata"}
_FORMATS = "JSON, JSON Lines, CSV, TSV, Parquet, Arrow or plain text"


class File(NamedTuple):
    path: Path
    size: int
    version: int  # It changes whenever the content may have.


@dataclass(frozen=True)
class Input:
    """One source of text. `read` yields its documents, and counts plain-text layouts."""

    identity: str  # Equal for inputs that give the same documents.
    size: int
    read: Callable[[Counter[str]], Iterator[Document]]
    # Such an input cannot be sent to a worker, and only reading it tells whether it has changed.
    in_memory: bool = False


_Resolved = File | InMemory | str  # A string names a TFDS data set.


def find_inputs(
    source: Source,
    options: readers.Options,
    skipped: Counter[str],
    validation: Source | None = None,
    clicks: str | None = None,
    entities: str | None = None,
) -> tuple[list[Input], list[Input], list[Input]]:
    """Returns the text, the held-out text and the click log. A flag's file is not read as text."""
    click_logs, listed = _named_file("--clicks", clicks), _named_file("--entities", entities)
    if isinstance(validation, str):  # A table has no truth value.
        validation = validation or None
    held_out = [] if validation is None else _resolve(validation, VALIDATION, options, skipped)
    text = _resolve(source, TRAIN, options, skipped)
    # Decided once, or a held-out file would be cut into other documents than its copy.
    plain = {s.path for s in held_out + text if isinstance(s, File) and not _is_table(s)}
    plain -= {file.path for file in listed}
    options = replace(options, many_files=len(plain) >= _MANY_FILES)
    used = {file.path.resolve() for file in click_logs + listed}

    def inputs(sources: Sequence[_Resolved]) -> Iterator[Input]:
        for source in sources:
            if isinstance(source, InMemory):
                yield Input(f"{source} {options}", 0, partial(_read_rows, source, options), True)
            elif isinstance(source, str):
                yield Input(f"{source} {options}", 0, partial(_read_tfds, source, options))
            elif source.path.resolve() in used:
                skipped["files named twice, or used as --validation, --clicks or --entities"] += 1
            else:
                used.add(source.path.resolve())
                read = readers.read_table if _is_table(source) else readers.read_plain_text
                yield _input(source, read, options)

    held_out_inputs, text_inputs = list(inputs(held_out)), list(inputs(text))
    if not text_inputs or (held_out and not held_out_inputs):
        raise UserError("Every input file is also named by a flag; none is left to read.")
    return (
        text_inputs,
        held_out_inputs,
        [_input(file, read_clicks, options.encoding) for file in click_logs],
    )


def _named_file(flag: str, name: str | None) -> list[File]:
    if name and not files.is_file(path := files.path_of(name)):
        raise UserError(f"{flag} {name}: no such file.{files.suggest_path(path)}")
    return [file for file, _ in _files_at(name)] if name else []


def _input(file: File, read: Callable[..., Iterator[Document]], argument: object) -> Input:
    identity = f"{file.path.resolve()} {file.size} {file.version} {argument}"
    return Input(identity, file.size, partial(read, file.path, argument))


def _is_table(file: File) -> bool:
    return suffix_of(file.path) in formats.SUFFIXES


def _resolve(
    source: Source, split: str, options: readers.Options, skipped: Counter[str]
) -> list[_Resolved]:
    """Returns the files, data sets and tables that one source, or a list of them, stands for."""
    name = "The input" if split == TRAIN else "The validation set"
    opened = open_source(source, name, split)
    sources: Iterable[str | Path | InMemory] = [opened]
    if isinstance(opened, InMemory) and not opened.is_table:
        sources = (open_source(item, f"{name} {n}", split) for n, item in enumerate(opened, 1))
    resolved: list[_Resolved] = []
    for item in sources:
        if isinstance(item, InMemory):
            resolved.append(item)
        else:
            resolved += _resolve_name(str(item), split, options, skipped)
    return resolved


def _resolve_name(
    name: str, split: str, options: readers.Options, skipped: Counter[str]
) -> list[_Resolved]:
    if any(len(os.fsencode(part)) > _MAX_NAME_BYTES for part in name.split("/")):
        raise UserError(f'{name[:40]!r}... is not a path. Give texts as rows: [{{"text": "..."}}].')
    if name.startswith(TFDS):
        return [name.removeprefix(TFDS)]
    listed, readable = list(_files_at(name)), []
    if listed and listed[0][1]:
        if (suffix := suffix_of(listed[0][0].path)) in _NOT_PROSE:
            raise UserError(f"{name}: cannot read {suffix} files; give {_FORMATS}.")
        return [listed[0][0]]
    paths = [file.path for file, _ in listed]
    left_out = model_folders.left_out(paths, files.path_of(name), skipped)
    left_out |= saved_datasets.left_out([p for p in paths if p not in left_out], split, skipped)
    for file in (file for file, _ in listed if file.path not in left_out):
        if _is_table(file) or suffix_of(file.path) in _PLAIN:
            readable.append(file)
        else:
            skipped[f"{suffix_of(file.path)} files (not a format that we read)"] += 1
    if not readable:
        raise UserError(f"{name} holds no text to read: no {_FORMATS} files.")
    return list(_without_textless_tables(readable, options, skipped))


def _without_textless_tables(
    readable: Sequence[File], options: readers.Options, skipped: Counter[str]
) -> Iterator[File]:
    """Skips tables with no text, such as an index, unless they are in the folder's main format."""
    sizes = Counter[str]()
    for file in readable:
        sizes[suffix_of(file.path)] += file.size
    for file in readable:
        try:
            if _is_table(file) and sizes[suffix_of(file.path)] < max(sizes.values()):
                next(formats.read_rows(file.path, options.columns[:1], options.encoding), None)
        except MissingColumn:
            skipped[f"{suffix_of(file.path)} files with no text column (see --text-field)"] += 1
        else:
            yield file


def _files_at(name: str) -> Iterator[tuple[File, bool]]:
    """Yields each file that a name matches, and whether the name is exactly that file's."""
    path = files.path_of(name)
    matches = _in_bucket(path) if files.is_remote(path) else _on_disk(path)
    if not matches:
        raise UserError(f"{name}: no such file or folder.{files.suggest_path(path)}")
    return ((file, file.path == path) for match in matches for file in match)


def _on_disk(pattern: Path) -> list[Iterable[File]]:
    def walk(path: Path) -> Iterator[File]:
        if not path.is_dir():
            info = path.stat()
            if not path.is_file():
                raise UserError(f"{path} is a pipe or a device. Save the text to a file first.")
            yield File(path, info.st_size, info.st_mtime_ns)
        for child in files.children(path):
            if not _is_hidden(child.name) and not any(
                _is_workspace(c.name) for c in files.children(child)
            ):
                yield from walk(child)

    if pattern.exists():
        return [walk(pattern)]
    # Folders that exist are taken literally, even if their names look like patterns.
    root = next(folder for folder in pattern.parents if folder.exists())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)
    return [walk(root / name) for name in sorted(names)]


def _in_bucket(pattern: Path) -> list[Iterable[File]]:
    """Finds what `_on_disk` would, from one listing instead of a request for each file."""
    from ernie_jax.io import bucket

    def walk(top: Path, objects: dict[str, Any]) -> Iterator[File]:
        names = sorted(tuple(name.split("/")) for name in objects)
        skip = {name[:n] for name in names for n in range(1, len(name)) if _is_workspace(name[n])}
        for name in names:
            if not any(_is_hidden(part) or name[:n] in skip for n, part in enumerate(name)):
                info = objects["/".join(name)]
                path = top.joinpath(*name) if any(name) else top
                yield File(path, info["size"], int(info["generation"]))

    return [walk(*match) for match in bucket.find(pattern).items()]


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX")) or name in _SPARK_MARKERS


def _is_workspace(name: str) -> bool:
    """Returns whether the name marks an unfinished corpus, such as the one being built."""
    return name.startswith(workspace.MARK)


def _read_rows(
    rows: InMemory, options: readers.Options, counts: Counter[str]
) -> Iterator[Document]:
    return readers.to_documents(rows.read(options.columns), options)


def _read_tfds(name: str, options: readers.Options, counts: Counter[str]) -> Iterator[Document]:
    from ernie_jax.corpus.build.tfds import read_tfds  # Imports TensorFlow, which takes seconds.

    return read_tfds(name, options)
