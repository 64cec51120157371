"""Streaming the rows of a Hugging Face data set that is named `hf:NAME[:CONFIG][@SPLIT]`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ernie_jax.errors import Outage, UserError

PREFIX = "hf:"


def stream(name: str, default_split: str) -> tuple[Iterator[Any], Any]:
    """Returns the data set's rows, and its `datasets.Features` if it declares any."""
    try:
        from datasets import load_dataset
    except ImportError:
        raise UserError(f'{name} needs Hugging Face datasets: pip install ".[datasets]".') from None
    repository, _, split = name.removeprefix(PREFIX).partition("@")
    repository, _, config = repository.partition(":")
    split = split or default_split
    with _explaining_errors(name):
        # Since version 4, `datasets` refuses to run a repository's loading script.
        splits = load_dataset(repository, config or None, streaming=True)
    if split not in splits:
        raise UserError(f"{name} has no {split} split, only {list(splits)}. Name one with @SPLIT.")
    dataset = splits[split]

    def rows() -> Iterator[Any]:
        with _explaining_errors(name):
            # Images and sounds beside the text stay undecoded.
            yield from dataset.decode(False) if dataset.features else dataset

    return rows(), dataset.features


@contextmanager
def _explaining_errors(name: str) -> Iterator[None]:
    """Tells a bad name or file from a network failure, after which finished work is kept."""
    try:
        yield
    except Exception as error:
        reason = " ".join(str(error).partition("Example of usage")[0].split())
        if isinstance(error, ValueError | TypeError | RuntimeError | FileNotFoundError):
            raise UserError(
                f"{name} cannot be read: {reason}\nThe form is {PREFIX}NAME[:CONFIG][@SPLIT]."
            ) from None
        raise Outage(f"Reading {name} failed: {reason}") from None
