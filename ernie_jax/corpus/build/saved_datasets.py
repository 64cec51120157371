"""Choosing the files to read in a folder that Hugging Face's `datasets` saved."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ernie_jax.errors import UserError
from ernie_jax.io import files
from ernie_jax.io.lines import naming_damage

_SPLITS, _STATE, _INFO = "dataset_dict.json", "state.json", "dataset_info.json"
# Splits share a folder on the Hub, as test-00000-of-00002.parquet, and in the library's cache.
_SHARD = re.compile(r"\b(train|validation|dev|test)(?:-\d+-of-\d+\b|\.arrow$)")


def left_out(paths: Sequence[Path], split: str, skipped: Counter[str]) -> set[Path]:
    """Returns the files to skip: metadata, caches, and those of any split but `split`."""
    by_folder: dict[Path, list[Path]] = {}
    for path in paths:
        by_folder.setdefault(path.parent, []).append(path)
    excluded: set[Path] = set()
    # A glob may have matched the splits' files, but not the list of splits.
    roots = [folder.parent for folder in by_folder if folder.name == split]
    for root in dict.fromkeys(roots + [path.parent for path in paths if path.name == _SPLITS]):
        if (root / _SPLITS).exists():
            excluded.add(root / _SPLITS)
            for other in _other_splits(root, split):
                skipped[_skipped(split, other)] += root / other in by_folder
                excluded.update(by_folder.get(root / other, ()))
    for folder, children in by_folder.items():
        names = {path.name for path in children}
        if _STATE in names and _INFO in names:
            data = _data_files(folder)
            if absent := data - names:
                raise UserError(f"{folder / min(absent)} is missing; {_STATE} lists it.")
            excluded.update(path for path in children if path.name not in data)
        else:
            splits = {path: match[1] for path in children if (match := _SHARD.search(path.name))}
            if split in splits.values():
                others = {path for path, name in splits.items() if name != split}
                skipped.update({_skipped(split, splits[path]) for path in others})
                excluded.update(others, [folder / _INFO])
    return excluded


def _other_splits(folder: Path, split: str) -> list[str]:
    with naming_damage(lambda: str(folder / _SPLITS)):
        splits = [str(name) for name in files.read_json(folder / _SPLITS)["splits"]]
    if split not in splits:
        raise UserError(f"{folder} has no {split} split, only {splits}. Name one: {folder}/SPLIT.")
    return [name for name in splits if name != split]


def _data_files(folder: Path) -> set[str]:
    with naming_damage(lambda: str(folder / _STATE)):
        return {entry["filename"] for entry in files.read_json(folder / _STATE)["_data_files"]}


def _skipped(split: str, other: str) -> str:
    return f"splits other than {split} ({other})"
