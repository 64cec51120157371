"""Finding entities with a spaCy pipeline."""

import itertools
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ernie_jax.corpus.hashing import Indices, key_of
from ernie_jax.errors import UserError

# Text with no punctuation can make a sentence of any length, and spaCy's memory grows with it.
_MAX_CHARACTERS = 20_000


def identify(name: str) -> tuple[str, str]:
    """Returns a name that any worker can load, and a version that changes with the pipeline."""
    folder, stamps = Path(name).expanduser(), []
    if folder.is_dir():
        name = str(folder.resolve())
        stamps = [(path.name, path.stat().st_mtime_ns) for path in sorted(folder.rglob("*"))]
    pipeline = load(name, stamp := f"{key_of(stamps):x}")
    if not any("doc.ents" in pipeline.get_pipe_meta(p).assigns for p in pipeline.pipe_names):
        raise UserError(f"--spacy {name} finds no entities: it has only {pipeline.pipe_names}.")
    return name, stamp if stamps else pipeline.meta["version"]


@lru_cache(maxsize=1)
def load(name: str, version: str) -> Any:
    """Loads a pipeline once per worker. `version` only keys the cache, as a path can be reused."""
    try:
        import spacy
    except ImportError:
        raise UserError('--spacy needs spaCy: pip install ".[spacy]".') from None
    try:
        return spacy.load(name)
    except (OSError, ValueError, ImportError, AttributeError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(f"--spacy {name} is no installed or saved pipeline: {reason}") from None


def find(pipeline: Any, text: str, sentences: Indices) -> Indices:
    """Returns each entity's (start, end) character span. `sentences` holds sentence offsets."""
    parts = (
        (text[start : min(start + _MAX_CHARACTERS, end)], start)
        for first, end in itertools.pairwise(sentences.tolist())
        for start in range(first, end, _MAX_CHARACTERS)
    )
    spans = [
        (start + entity.start_char, start + entity.end_char)
        for parsed, start in pipeline.pipe(parts, as_tuples=True)
        for entity in parsed.ents
    ]
    return np.array(spans, np.int64).reshape(-1, 2)
