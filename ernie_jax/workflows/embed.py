"""`embed`: a vector for each text."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ernie_jax.adapt.forward import POOLINGS
from ernie_jax.adapt.sources import Source, rows_of
from ernie_jax.adapt.table import Fields
from ernie_jax.errors import UserError, require_among
from ernie_jax.io import files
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
    """The last layer's states, pooled and not normalized: a float32 row for each text.

    `source` is a file or a list of texts. With `out`, the array is also saved there as `.npy`.
    An empty text has a row of zeros.
    """
    require_among("--pooling", pooling, POOLINGS)
    path, terminal = None if out is None else files.path_of(out), Terminal(quiet)
    if path and path.exists():
        raise UserError(f"{out} exists; remove it or choose another --out.")
    parts = rows_of(source, Fields("texts", ["text"]), text_field, encoding)
    if path and not files.is_remote(path):
        path.parent.mkdir(parents=True, exist_ok=True)  # Better to fail now than after the work.
    loaded, found, done = on_devices(open_model(model), gin_files, gin_bindings, terminal), [], 0
    for chunk in loaded.embed_chunks(parts, pooling):
        found.append(chunk)
        terminal.progress(f"Embedded {(done := done + len(chunk)):,} rows", 0, 1)
    vectors = np.concatenate(found)
    if path:
        np.save(content := io.BytesIO(), vectors)
        files.write_bytes(path, content.getvalue())
        terminal.say(f"Wrote {done:,} vectors of {vectors.shape[1]:,} numbers to {out}.")
    terminal.clear()
    return vectors
