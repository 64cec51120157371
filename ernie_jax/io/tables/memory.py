"""Rows in memory: dictionaries, a pandas or Arrow table, or a Hugging Face data set.

They read as the same rows would from a JSON Lines file.
"""

import itertools
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ernie_jax.errors import UserError
from ernie_jax.io import lines
from ernie_jax.io.tables import hub_datasets
from ernie_jax.io.tables.columns import Column, Records, Rows, class_names_of, select

# A path, `hf:NAME`, or an iterable. An Arrow table also works, though its type is not `Iterable`.
Source = str | Path | Iterable[Any]

_ARROW_BATCH_ROWS = 256
_SURROGATE = re.compile("[\ud800-\udfff]")


class InMemory:
    """A stream of items that can be read once: rows, or else the texts or paths of a plain list."""

    def __init__(
        self, name: str, items: Iterator[Any], class_names: Mapping[str, list[str]]
    ) -> None:
        """`name` stands for the file's name in messages. `class_names` are by column."""
        self.name, self.class_names = name, class_names
        self._head = list(itertools.islice(items, 1))
        self._items = itertools.chain(self._head, items)
        self.is_table = all(isinstance(item, Mapping) for item in self._head)

    def __str__(self) -> str:
        return self.name

    def __iter__(self) -> Iterator[Any]:
        return self._items

    def column_names(self) -> tuple[str, list[str]]:
        """Returns the first row's location and its keys, without using that row up."""
        where, row = next(self._records(self._head), (self.name, {}))
        return where, list(row)

    def read(self, columns: Sequence[Column]) -> Rows:
        for where, cells in select(self._records(self._items), columns):
            yield where, [as_json_value(cell, where) for cell in cells]

    def _records(self, items: Iterable[Any]) -> Records:
        for number, row in enumerate(items, 1):
            where = f"{self.name}, row {number}"
            if not isinstance(row, Mapping):
                raise UserError(
                    f'{where}: expected a dictionary such as {{"text": "..."}}; '
                    f"got {type(row).__name__}."
                )
            yield where, {str(key): cell for key, cell in row.items()}


def open_source(source: Source, name: str, split: str = "train") -> str | Path | InMemory:
    """Returns a path unchanged, and anything else as `InMemory`.

    Messages call the rows `name`. `split` is read from a Hub data set whose name gives none.
    """
    if isinstance(source, InMemory):
        return source
    if isinstance(source, str) and source.startswith(hub_datasets.PREFIX):
        rows, features = hub_datasets.stream(source, split)
        return InMemory(source, rows, _class_names(features))
    if isinstance(source, str | Path):
        return source
    if isinstance(source, os.PathLike) or _is_instance(source, "upath", "UPath"):
        return str(source)
    return InMemory(name, *_items_and_class_names(source, name))


def as_json_value(cell: Any, where: str) -> Any:
    """Returns arrays and tuples as lists, scalars as Python's, and NaN or NA as None."""
    if hasattr(cell, "tolist"):  # NumPy, JAX and PyTorch.
        cell = cell.tolist()
    elif hasattr(cell, "as_py"):  # Arrow.
        cell = cell.as_py()
    if isinstance(cell, str):
        if len(cell) > lines.MAX_CHARACTERS:
            raise lines.too_long(where)
        if not cell.isascii() and _SURROGATE.search(cell):
            raise UserError(f"{where}: not Unicode text (it has half of a surrogate pair).")
        return cell
    if isinstance(cell, list | tuple):
        return [as_json_value(item, where) for item in cell]
    if isinstance(cell, Mapping):
        return {key: as_json_value(item, where) for key, item in cell.items()}
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    return None if type(cell).__name__ in ("NAType", "NaTType") else cell


def _items_and_class_names(source: Any, name: str) -> tuple[Iterator[Any], dict[str, list[str]]]:
    if _is_instance(source, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise UserError(f"{name} has the splits {list(source)}. Give one, as in data['train'].")
    if isinstance(source, Mapping):
        raise UserError(
            f"{name} is a dictionary. If it is one row, put it in a list; "
            "if it holds columns, give pyarrow.table(columns)."
        )
    if _is_instance(source, "datasets", "Dataset", "IterableDataset"):
        # A format such as "pandas" would not give dictionaries, but a user's transform must stay.
        has_transform = getattr(source, "format", {}).get("type") == "custom"
        rows = source if has_transform else source.with_format(None)
        return iter(rows), _class_names(source.features)
    if _is_instance(source, "pandas", "DataFrame"):
        return _as_dictionaries(source.columns, source.itertuples(False, None), name), {}
    if _is_instance(source, "pyarrow", "Table", "RecordBatch"):
        from ernie_jax.io.tables import columnar

        starts = range(0, len(source), _ARROW_BATCH_ROWS)
        batches = (source.slice(start, _ARROW_BATCH_ROWS).to_pydict() for start in starts)
        cells = (row for batch in batches for row in zip(*batch.values(), strict=True))
        class_names = columnar.class_names_in(source.schema)
        return _as_dictionaries(source.schema.names, cells, name), class_names
    if not hasattr(source, "__iter__") and not hasattr(source, "__getitem__"):
        raise UserError(f"{name} must be a path or an iterable; got {type(source).__name__}.")
    return iter(source), {}


def _as_dictionaries(columns: Iterable[Any], rows: Iterable[Any], name: str) -> Iterator[Any]:
    keys = list(map(str, columns))
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise UserError(f"{name} has several columns named {repeated[0]!r}. Rename one.")
    return (dict(zip(keys, row, strict=True)) for row in rows)


def _class_names(features: Any) -> dict[str, list[str]]:
    described = features.to_dict() if features else {}
    return {column: class_names_of(feature) for column, feature in described.items()}


def _is_instance(value: Any, package: str, *classes: str) -> bool:
    """Tests a type without importing its package: none of its objects exist until it is loaded."""
    return any(isinstance(value, getattr(sys.modules.get(package), name, ())) for name in classes)
