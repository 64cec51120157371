"""Reading the rows of a table in any format, each with its file and line."""

from collections.abc import Sequence
from pathlib import Path

from ernie_jax.io.lines import suffix_of
from ernie_jax.io.tables import delimited, json_rows
from ernie_jax.io.tables.columns import Column, Rows

JSON = {".jsonl", ".ndjson", ".json"}
ARROW = {".arrow", ".feather"}
PARQUET = {".parquet", ".pq"}
DELIMITED = {".csv", ".tsv"}
SUFFIXES = DELIMITED | JSON | ARROW | PARQUET


def read_rows(
    path: Path, columns: Sequence[Column], encoding: str = "utf-8", verbatim: bool = False
) -> Rows:
    """Yields the wanted columns of each row. A file with an unknown suffix is read as CSV or TSV.

    `verbatim` keeps every row, with its cells as written, so that results can be joined back.
    """
    suffix = suffix_of(path)
    if suffix in ARROW | PARQUET:
        from ernie_jax.io.tables import columnar  # PyArrow is slow to import.

        return (columnar.read_arrow if suffix in ARROW else columnar.read_parquet)(path, columns)
    read = json_rows.read_json if suffix in JSON else delimited.read_delimited
    return read(path, columns, encoding, verbatim)


def read_names(path: Path, encoding: str) -> tuple[str, list[str]]:
    """Returns where a JSON, Arrow or Parquet file names its fields, and their names."""
    if suffix_of(path) not in JSON:
        return str(path), list(_typed_fields(path))
    where, row = next(json_rows.read_objects(path, encoding), (str(path), {}))
    return where, list(row)


def class_names(path: Path, field: str | None) -> list[str]:
    """Returns the class names that the numbers in a field stand for, if the file stores them."""
    return _typed_fields(path).get(field or "", [])


def _typed_fields(path: Path) -> dict[str, list[str]]:
    if suffix_of(path) not in ARROW | PARQUET:
        return {}
    from ernie_jax.io.tables import columnar

    return columnar.read_fields(path, suffix_of(path) in ARROW)
