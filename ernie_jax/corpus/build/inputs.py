"""From what the user typed to the files and data sets to read, each with its reader."""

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

# With this many text files, people mean a file to be a document.
_MANY_FILES = 10
_MAX_NAME_BYTES = 255  # Longer names make a file system raise an error.
_PLAIN = {".txt", ".text", ".md", ".rst", ""}
_NOT_PROSE = {".pdf", ".doc", ".docx", ".xls", ".xlsx", ".zip", ".tar", ".tgz"}
_SPARK_MARKS = {"_SUCCESS", "_metadata", "_common_metadata"}
_FORMATS = "JSON, JSON Lines, CSV, TSV, Parquet, Arrow or plain text"


class File(NamedTuple):
    path: Path
    size: int
    version: int  # It changes whenever the content may have.


@dataclass(frozen=True)
class Input:
    """`read` yields documents, and counts what it has to report in the Counter it is given."""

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
    """The text, the held-out text and the click log. The other files often lie among the text."""
    log, listed = _named_file("--clicks", clicks), _named_file("--entities", entities)
    if isinstance(validation, str):  # A table has no truth value.
        validation = validation or None
    held = [] if validation is None else _resolve(validation, VALIDATION, options, skipped)
    text = _resolve(source, TRAIN, options, skipped)
    # Decided once, or a held-out file would be cut into other documents than its copy.
    plain = {s.path for s in held + text if isinstance(s, File) and not _is_table(s)}
    plain -= {file.path for file in listed}
    options = replace(options, many_files=len(plain) >= _MANY_FILES)
    taken = {file.path.resolve() for file in log + listed}

    def inputs(sources: Sequence[_Resolved]) -> Iterator[Input]:
        for source in sources:
            if isinstance(source, InMemory):
                yield Input(f"{source} {options}", 0, partial(_read_rows, source, options), True)
            elif isinstance(source, str):
                yield Input(f"{source} {options}", 0, partial(_read_tfds, source, options))
            elif source.path.resolve() in taken:
                skipped["files named twice, or used as --validation, --clicks or --entities"] += 1
            else:
                taken.add(source.path.resolve())
                read = readers.read_table if _is_table(source) else readers.read_plain_text
                yield _input(source, read, options)

    held_inputs, text_inputs = list(inputs(held)), list(inputs(text))
    if not text_inputs or (held and not held_inputs):
        raise UserError("Every input file is also named by a flag; none is left to read.")
    return text_inputs, held_inputs, [_input(file, read_clicks, options.encoding) for file in log]


def _named_file(flag: str, name: str | None) -> list[File]:
    if name and not files.is_file(path := files.path_of(name)):
        raise UserError(f"{flag} {name}: no such file.{files.nearest_to(path)}")
    return [file for file, _ in _files_at(name)] if name else []


def _input(file: File, read: Callable[..., Iterator[Document]], how: object) -> Input:
    identity = f"{file.path.resolve()} {file.size} {file.version} {how}"
    return Input(identity, file.size, partial(read, file.path, how))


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
    listed, found = list(_files_at(name)), []
    if listed and listed[0][1]:
        if (suffix := suffix_of(listed[0][0].path)) in _NOT_PROSE:
            raise UserError(f"{name}: cannot read {suffix} files; give {_FORMATS}.")
        return [listed[0][0]]
    paths = [file.path for file, _ in listed]
    left_out = model_folders.left_out(paths, files.path_of(name), skipped)
    left_out |= saved_datasets.left_out([p for p in paths if p not in left_out], split, skipped)
    for file in (file for file, _ in listed if file.path not in left_out):
        if _is_table(file) or suffix_of(file.path) in _PLAIN:
            found.append(file)
        else:
            skipped[f"{suffix_of(file.path)} files (not a format that we read)"] += 1
    if not found:
        raise UserError(f"{name} holds no text to read: no {_FORMATS} files.")
    return list(_without_side_tables(found, options, skipped))


def _without_side_tables(
    found: Sequence[File], options: readers.Options, skipped: Counter[str]
) -> Iterator[File]:
    """An index may lie beside the text. A table in the folder's main format must have text."""
    sizes = Counter[str]()
    for file in found:
        sizes[suffix_of(file.path)] += file.size
    for file in found:
        try:
            if _is_table(file) and sizes[suffix_of(file.path)] < max(sizes.values()):
                next(formats.read_rows(file.path, options.columns[:1], options.encoding), None)
        except MissingColumn:
            skipped[f"{suffix_of(file.path)} files with no text column (see --text-field)"] += 1
        else:
            yield file


def _files_at(name: str) -> Iterator[tuple[File, bool]]:
    """Each file, and whether it is the very one named."""
    path = files.path_of(name)
    matches = _in_bucket(path) if files.is_remote(path) else _on_disk(path)
    if not matches:
        raise UserError(f"{name}: no such file or folder.{files.nearest_to(path)}")
    return ((file, file.path == path) for match in matches for file in match)


def _on_disk(pattern: Path) -> list[Iterable[File]]:
    def walk(path: Path) -> Iterator[File]:
        if not path.is_dir():
            about = path.stat()
            if not path.is_file():
                raise UserError(f"{path} is a pipe or a device. Save the text to a file first.")
            yield File(path, about.st_size, about.st_mtime_ns)
        for child in files.children(path):
            if not _is_hidden(child.name) and not any(
                _is_ours(c.name) for c in files.children(child)
            ):
                yield from walk(child)

    if pattern.exists():
        return [walk(pattern)]
    # The folders that exist are meant as typed, whatever characters they hold.
    root = next(folder for folder in pattern.parents if folder.exists())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)
    return [walk(root / name) for name in sorted(names)]


def _in_bucket(pattern: Path) -> list[Iterable[File]]:
    """What `_on_disk` finds, from one listing instead of requests for each file."""
    from ernie_jax.io import bucket

    def walk(top: Path, objects: dict[str, Any]) -> Iterator[File]:
        names = sorted(tuple(name.split("/")) for name in objects)
        ours = {name[:n] for name in names for n in range(1, len(name)) if _is_ours(name[n])}
        for name in names:
            if not any(_is_hidden(part) or name[:n] in ours for n, part in enumerate(name)):
                about = objects["/".join(name)]
                path = top.joinpath(*name) if any(name) else top
                yield File(path, about["size"], int(about["generation"]))

    return [walk(*match) for match in bucket.find(pattern).items()]


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX")) or name in _SPARK_MARKS


def _is_ours(name: str) -> bool:
    """Marks a corpus under construction, such as this very command's."""
    return name.startswith(workspace.MARK)


def _read_rows(rows: InMemory, options: readers.Options, notes: Counter[str]) -> Iterator[Document]:
    return readers.to_documents(rows.read(options.columns), options)


def _read_tfds(name: str, options: readers.Options, notes: Counter[str]) -> Iterator[Document]:
    from ernie_jax.corpus.build.tfds import read_tfds  # Imports TensorFlow, which takes seconds.

    return read_tfds(name, options)
