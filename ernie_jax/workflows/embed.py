"""`embed` computes a vector for each text."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ernie_jax.adapt.forward import POOLINGS
from ernie_jax.adapt.sources import rows_of
from ernie_jax.adapt.table import Fields
from ernie_jax.errors import UserError, require_among
from ernie_jax.io import files
from ernie_jax.io.tables.memory import Source
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.workflows.load import on_devices
from ernie_jax.workflows.opening import open_model


def embed(
    model: str | Path,
    source: Source,
    out: str | Path | None = None,
    *,
    pooling: str = "mean",
    text_field: str | Sequence[str] = (),
    encoding: str = "utf-8",
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
    quiet: bool = False,
) -> np.ndarray:
    """Computes a vector for each text. To call a model many times, use `load`.

    Args:
        model: A run, a tuned or exported folder, or a Hugging Face name.
        source: A file; `hf:NAME[:CONFIG][@SPLIT]` (the train split by default); rows in memory, as
            an iterable of dictionaries, a pandas or Arrow table, or a `datasets` data set; or a
            list of texts.
        out: A new `.npy` file in which to save the vectors as well.
        pooling: "mean" for the mean of the last layer's states, or "cls" for the first token's.
        text_field: The text's column, by name or by number from 1. By default it is found by name.
        encoding: The encoding of text files.
        gin_files: Gin files to load after the default ones.
        gin_bindings: Settings that override those files, such as `{"SEQ_LEN": 256}`.
        quiet: Whether to print nothing.

    Returns:
        A float32 array with a row for each text, not normalized. An empty text's row is zero.

    Raises:
        UserError: If an argument or a row is bad, or `out` exists.
    """
    require_among("--pooling", pooling, POOLINGS)
    path, terminal = None if out is None else files.path_of(out), Terminal(quiet)
    if path and path.exists():
        raise UserError(f"{out} exists; remove it or choose another --out.")
    chunks = rows_of(source, Fields("texts", ["text"]), text_field, encoding)
    if path and not files.is_remote(path):
        path.parent.mkdir(parents=True, exist_ok=True)  # Better to fail now than after the work.
    loaded, embedded, done = on_devices(open_model(model), gin_files, gin_bindings, terminal), [], 0
    for chunk in loaded.embed_chunks(chunks, pooling):
        embedded.append(chunk)
        terminal.progress(f"Embedded {(done := done + len(chunk)):,} rows", 0, 1)
    vectors = np.concatenate(embedded)
    if path:
        np.save(content := io.BytesIO(), vectors)
        files.write_bytes(path, content.getvalue())
        terminal.say(f"Wrote {done:,} vectors of {vectors.shape[1]:,} numbers to {out}.")
    terminal.clear()
    return vectors
