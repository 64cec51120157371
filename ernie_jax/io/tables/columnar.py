"""Reading the rows of Parquet and Arrow files."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xopen import xopen

from ernie_jax.io import files, lines
from ernie_jax.io.tables.columns import Column, Rows, choose, class_names_of

_BATCH_BYTES = 8 << 20
_BATCH_ROWS = 256
_BYTES_PER_CHARACTER = 4  # The most that UTF-8 takes.


def read_parquet(path: Path, columns: Sequence[Column]) -> Rows:
    with lines.naming_damage(lambda: str(path)), files.open_binary(path) as raw:
        file = pq.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
        fields = choose(columns, file.schema_arrow.names, str(path))
        wanted = sorted({field for field in fields if field is not None})
        yield from _rows(_parquet_batches(file, wanted, path), fields, path)


def read_arrow(path: Path, columns: Sequence[Column]) -> Rows:
    with _open_arrow(path) as (schema, batches):
        yield from _rows(batches, choose(columns, schema.names, str(path)), path)


def read_fields(path: Path, is_arrow: bool) -> dict[str, list[str]]:
    """Returns each field of a file, with the class names that `datasets` stored for it."""
    with lines.naming_damage(lambda: str(path)):
        if is_arrow:
            with _open_arrow(path) as (schema, _):
                pass
        else:
            with files.open_binary(path) as raw:
                schema = pq.read_schema(raw)
        return class_names_in(schema)


def class_names_in(schema: Any) -> dict[str, list[str]]:
    """Returns each field of a schema, with the class names that `datasets` stored for it."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    return {name: class_names_of(features.get(name)) for name in schema.names}


@contextmanager
def _open_arrow(path: Path) -> Iterator[tuple[Any, Iterable[Any]]]:
    """Opens Arrow's stream format, which `datasets` saves, or its file format (Feather)."""
    with lines.naming_damage(lambda: str(path)), files.open_binary(path) as raw:
        source: Any = raw
        if path.suffix.lower() in lines.COMPRESSED:
            source = xopen(raw, "rb", threads=0)
        elif not files.is_remote(path):
            source = pa.memory_map(str(path))  # So that no cell is read before it is measured.
        if raw.peek(6).startswith(b"ARROW1"):  # type: ignore[attr-defined]
            reader = pa.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(source)
        yield reader.schema, batches


def _parquet_batches(file: Any, fields: list[str], path: Path) -> Iterator[Any]:
    """Sizes batches from the metadata, which also reveals a huge cell before decompression."""
    done = 0
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        chunks = map(group.column, range(group.num_columns))
        size = sum(c.total_uncompressed_size for c in chunks if c.path_in_schema in fields)
        row_bytes = 1 + size // max(1, group.num_rows)
        if row_bytes > _BYTES_PER_CHARACTER * lines.MAX_CHARACTERS:
            raise lines.too_long(f"{path}, rows {done + 1} to {done + group.num_rows}")
        rows = min(1 + _BATCH_BYTES // row_bytes, _BATCH_ROWS)
        yield from file.iter_batches(rows, [number], fields, use_threads=False)
        done += group.num_rows


def _rows(batches: Iterable[Any], fields: Sequence[str | None], path: Path) -> Rows:
    done, name = 0, str(path)
    for batch in batches:
        for start in range(0, len(batch), _BATCH_ROWS):
            chunk = batch.slice(start, _BATCH_ROWS)
            cells = [_cells(chunk[f], name, done) if f else itertools.repeat(None) for f in fields]
            for values in zip(*cells, strict=False):
                yield f"{name}, row {(done := done + 1)}", values


def _cells(column: Any, name: str, done: int) -> list[Any]:
    is_dictionary = pa.types.is_dictionary(column.type)
    if is_dictionary and not pa.types.is_string(column.type.value_type):
        column = column.dictionary_decode()
    elif is_dictionary or pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        # Counting bytes touches no text, so it comes first.
        for measure, factor in ((pc.binary_length, _BYTES_PER_CHARACTER), (pc.utf8_length, 1)):
            sizes = measure(column).fill_null(0).to_numpy()
            if sizes.max() > factor * lines.MAX_CHARACTERS:
                raise lines.too_long(f"{name}, row {done + sizes.argmax() + 1}")
    with lines.naming_damage(lambda: f"{name}, rows {done + 1} to {done + len(column)}"):
        values: list[Any] = column.to_pylist()
    return values
