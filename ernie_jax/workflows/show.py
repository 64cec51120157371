"""`show`: a task's examples as the model sees them, with their labels."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ernie_jax.corpus.store import Corpus
from ernie_jax.data.stream import Example, Stream
from ernie_jax.errors import require_at_least
from ernie_jax.report.examples import as_record, as_text
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.tasks.catalog import task_named

_ROWS_AT_A_TIME = 16


def show(
    corpus: str | Path | Corpus,
    task: str,
    *,
    count: int = 3,
    as_json: bool = False,
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
) -> None:
    """Prints a task's first training examples, with their labels.

    Args:
        corpus: A corpus, or its folder.
        task: An objective, or several joined by "+".
        count: How many examples to print.
        as_json: Prints one JSON object a line.
        gin_files: Gin files to load, ours or yours, as with `--gin_file`.
        gin_bindings: Settings by name, or gin statements, as with `--gin.NAME=VALUE`.
    """
    require_at_least(1, {"--count": count})
    corpus = Corpus.of(corpus)
    run = gin_config.load(gin_files, gin_bindings).run
    found = task_named(task, run.objectives)
    found.require(corpus)
    terminal = Terminal()
    for example in itertools.islice(_examples(Stream(found, corpus, run.seq_len, run.seed)), count):
        if as_json:
            print(json.dumps(as_record(example, found, corpus), ensure_ascii=False))
        else:
            terminal.say(as_text(example, found, corpus))


def _examples(stream: Stream) -> Iterator[Example]:
    for first in itertools.count(0, _ROWS_AT_A_TIME):
        yield from stream.rows(first + np.arange(_ROWS_AT_A_TIME)).examples()
