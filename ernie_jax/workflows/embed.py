"""`embed`: a vector for each text."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ernie_jax import files
from ernie_jax.adapt.forward import POOLINGS
from ernie_jax.adapt.inference import Inference
from ernie_jax.adapt.kinds import cells
from ernie_jax.adapt.table import Fields
from ernie_jax.adapt.windows import count_truncated
from ernie_jax.errors import UserError, require_among
from ernie_jax.workflows import settings
from ernie_jax.workflows.downstream import Downstream, Source, rows_of
from ernie_jax.workflows.start import Start
from ernie_jax.workflows.terminal import Terminal


def embed(
    model: str | Path,
    source: Source,
    out: str | Path | None = None,
    *,
    pooling: str = "mean",
    text_field: str | Sequence[str] = (),
    encoding: str = "utf-8",
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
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
    downstream = Downstream(Start.open(model), gin_files, gin_bindings)
    engine, weights = downstream.load([])
    pooled = Inference(POOLINGS[pooling], False, engine)
    found, done, empty, truncated = [], 0, 0, 0
    for rows in parts:
        terminal.progress(f"Embedding from row {done + 1:,}", 0, 1)
        texts = [cells.text(row.texts[0], row.where) for row in rows]
        found.append(part := np.zeros((len(rows), downstream.run.encoder.width), np.float32))
        if filled := [at for at, text in enumerate(texts) if text]:
            windows = downstream.cutter.truncating([[texts[at]] for at in filled])
            part[filled] = pooled(weights, windows)
            truncated += count_truncated(windows)
        done, empty = done + len(rows), empty + len(rows) - len(filled)
    vectors = np.concatenate(found)
    if path:
        np.save(content := io.BytesIO(), vectors)
        files.write_bytes(path, content.getvalue())
        terminal.say(f"Wrote {done:,} vectors of {vectors.shape[1]:,} numbers to {out}.")
    terminal.clear()
    if empty:
        terminal.note(f"{empty:,} row(s) have no text, and their vectors are zero.")
    if truncated:
        terminal.note(f"{truncated:,} text(s) were truncated to {downstream.run.seq_len} tokens.")
    return vectors
