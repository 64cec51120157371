"""Skipping the corpora, runs, models and tokenizers that people keep beside their text."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ernie_jax.corpus import store
from ernie_jax.corpus.store import vocabulary

_MANIFESTS = {store.MANIFEST, "run.json"}
_WEIGHTS = re.compile(r"(pytorch_|flax_|tf_)?model\b.*\.(safetensors|bin|msgpack|h5|onnx)")
_TOKENIZER_MARKERS = {vocabulary.FILE, vocabulary.CONFIG}
_TOKENIZER_FILES = _TOKENIZER_MARKERS | {
    *"vocab.txt vocab.json merges.txt added_tokens.json special_tokens_map.json config.json".split()
}


def left_out(paths: Sequence[Path], named: Path, skipped: Counter[str]) -> set[Path]:
    """Returns the files of such folders, though never the whole folder that the user `named`."""
    names: dict[Path, set[str]] = defaultdict(set)
    for path in paths:
        names[path.parent].add(path.name)
    stored = {folder for folder, files in names.items() if _is_artifact(files)} - {named}
    within = {folder for folder in names if not stored.isdisjoint((folder, *folder.parents))}
    tokenizers = {
        path
        for path in paths
        if path.name in _TOKENIZER_FILES
        and path.parent not in within
        and names[path.parent] & _TOKENIZER_MARKERS
    }
    skipped.update("folders that hold a corpus, a run or a model" for _ in stored)
    skipped.update("files of a tokenizer" for _ in tokenizers)
    return tokenizers | {path for path in paths if path.parent in within}


def _is_artifact(names: set[str]) -> bool:
    if vocabulary.FILE in names and names & _MANIFESTS:
        return True
    return "config.json" in names and any(map(_WEIGHTS.fullmatch, names))
