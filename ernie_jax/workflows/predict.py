"""`predict`: a tuned model's answer for each row, in order."""

from collections.abc import Sequence
from pathlib import Path

from ernie_jax.adapt.kinds.kind import Prediction
from ernie_jax.adapt.sources import Source, as_list
from ernie_jax.settings import gin_config
from ernie_jax.workflows.load import load


def predict(
    tuned: str | Path,
    source: Source,
    *,
    model: str | Path | None = None,
    text_field: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    encoding: str = "utf-8",
    all_scores: bool = False,
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
    quiet: bool = False,
) -> list[Prediction]:
    """`source` is a file, or a list of texts or pairs. Returns a dictionary for each row.

    Each has its `row`, from 1, and the columns to `keep`. An empty row's answer is None.
    For a soft prompt, `model` says where its model now is.
    """
    loaded = load(tuned, model=model, gin_files=gin_files, gin_bindings=gin_bindings, quiet=quiet)
    chunks = loaded.predict_chunks(source, text_field, as_list(keep), encoding, all_scores)
    return [prediction for chunk in chunks for prediction in chunk]
