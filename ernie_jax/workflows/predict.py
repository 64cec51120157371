"""`predict` gives a tuned model's answer for each row, in order."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ernie_jax.adapt.kinds.kind import Prediction
from ernie_jax.adapt.sources import as_list
from ernie_jax.io.tables.memory import Source, open_source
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
    """Runs a tuned model on each row. To call a model many times, use `load`.

    Args:
        tuned: A folder made by `finetune`, or a soft prompt's file.
        source: A file; `hf:NAME[:CONFIG][@SPLIT]` (the train split by default); rows in memory, as
            an iterable of dictionaries, a pandas or Arrow table, or a `datasets` data set; or a
            list of texts, of pairs of texts, or for tagging of lists of words.
        model: For a soft prompt, where its base model is now, if it has moved.
        text_field: The text's column, or a pair's two, by name or by number from 1. By default,
            the columns that the model was tuned on.
        keep: The columns to copy into each result.
        encoding: The encoding of text files.
        all_scores: Whether to add every label's probability, as `scores`.
        gin_files: Gin files to load after the default ones.
        gin_bindings: Settings that override those files, such as `{"Decoding.beams": 1}`.
        quiet: Whether to print nothing.

    Returns:
        A dictionary for each row, in order, with its number from 1 as `row`, its `id` if it has
        one, the kept columns, and the prediction, whose values are None if the row has no text.

    Raises:
        UserError: If an argument or a row is bad, or the model was not made by `finetune`.
    """
    chunks = predict_chunks(
        tuned, source, model, text_field, keep, encoding, all_scores, gin_files, gin_bindings, quiet
    )
    return [prediction for chunk in chunks for prediction in chunk]


def predict_chunks(
    tuned: str | Path,
    source: Source,
    model: str | Path | None,
    text_field: str | Sequence[str],
    keep: str | Sequence[str],
    encoding: str,
    all_scores: bool,
    gin_files: gin_config.GinFiles,
    gin_bindings: gin_config.Bindings,
    quiet: bool = False,
) -> Iterator[list[Prediction]]:
    """Takes the arguments of `predict`, and yields its results a chunk at a time, for printing."""
    source = open_source(source, "The input")  # A missing extra is named before the model loads.
    loaded = load(tuned, model=model, gin_files=gin_files, gin_bindings=gin_bindings, quiet=quiet)
    return loaded.predict_chunks(source, text_field, as_list(keep), encoding, all_scores)
