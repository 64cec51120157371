"""Which files in the folders that Hugging Face's `datasets` saves hold the text to read."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ernie_jax.errors import UserError
from ernie_jax.io import files
from ernie_jax.io.lines import naming_damage

_SPLITS, _STATE, _INFO = "dataset_dict.json", "state.json", "dataset_info.json"
# Splits lie side by side on the Hub, as test-00000-of-00002.parquet, and in the library's cache.
_SHARD = re.compile(r"\b(train|validation|dev|test)(?:-\d+-of-\d+\b|\.arrow$)")


def left_out(paths: Sequence[Path], split: str, skipped: Counter[str]) -> set[Path]:
    """The metadata, the caches, and the files of any split but `split`."""
    inside: dict[Path, list[Path]] = {}
    for path in paths:
        inside.setdefault(path.parent, []).append(path)
    out: set[Path] = set()
    # A glob may have matched the splits' files, but not the list of splits.
    tops = [folder.parent for folder in inside if folder.name == split]
    for top in dict.fromkeys(tops + [path.parent for path in paths if path.name == _SPLITS]):
        if (top / _SPLITS).exists():
            out.add(top / _SPLITS)
            for other in _other_splits(top, split):
                skipped[_skipped(split, other)] += top / other in inside
                out.update(inside.get(top / other, ()))
    for folder, found in inside.items():
        names = {path.name for path in found}
        if _STATE in names and _INFO in names:
            data = _data_files(folder)
            if absent := data - names:
                raise UserError(f"{folder / min(absent)} is missing; {_STATE} lists it.")
            out.update(path for path in found if path.name not in data)
        else:
            splits = {path: match[1] for path in found if (match := _SHARD.search(path.name))}
            if split in splits.values():
                others = {path for path, name in splits.items() if name != split}
                skipped.update({_skipped(split, splits[path]) for path in others})
                out.update(others, [folder / _INFO])
    return out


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
