"""`show`: a task's examples as the model sees them, with their labels."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rich.text import Text

from ernie_jax.corpus.store import Corpus
from ernie_jax.data.objective import Task
from ernie_jax.data.schema import UNSCORED
from ernie_jax.data.stream import Example, Stream
from ernie_jax.errors import require_at_least
from ernie_jax.tasks.catalog import task_named
from ernie_jax.workflows import settings
from ernie_jax.workflows.terminal import Terminal

_ROWS_AT_A_TIME = 16
_PART_STYLES = ("", "cyan", "magenta", "blue")
# A style, and a sign that still shows where there is no colour.
_TOKEN_MARKS = (("bold yellow", "^"), ("underline", "*"), ("reverse", "~"))


def show(
    corpus: str | Path | Corpus,
    task: str,
    *,
    count: int = 3,
    as_json: bool = False,
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
) -> None:
    """Prints the first `count` training examples of `task`."""
    require_at_least(1, {"--count": count})
    corpus = Corpus.of(corpus)
    run = settings.load(gin_files, gin_bindings).run
    found = task_named(task, run.objectives)
    found.require(corpus)
    terminal = Terminal()
    for example in itertools.islice(_examples(Stream(found, corpus, run.seq_len, run.seed)), count):
        if as_json:
            print(json.dumps(_record(example, found, corpus), ensure_ascii=False))
        else:
            terminal.say(_picture(example, found, corpus))


def _examples(stream: Stream) -> Iterator[Example]:
    for first in itertools.count(0, _ROWS_AT_A_TIME):
        yield from stream.rows(first + np.arange(_ROWS_AT_A_TIME)).examples()


def _record(example: Example, task: Task, corpus: Corpus) -> dict[str, Any]:
    pieces = corpus.vocabulary.pieces
    labels = {}
    for objective in task.objectives:
        label = example.labels[objective.name].tolist()
        if objective.level != "sentence":
            is_piece = objective.level == "vocabulary"
            label = [None if n == UNSCORED else pieces[n] if is_piece else n for n in label]
        labels[objective.name] = label
    return {
        "tokens": [pieces[id] for id in example.tokens.tolist()],
        "sentence_ids": example.sentence_ids.tolist(),
        "labels": labels,
    }


def _picture(example: Example, task: Task, corpus: Corpus) -> Text:
    record, text = _record(example, task, corpus), Text()
    tokens = [
        Text(piece, _PART_STYLES[part % len(_PART_STYLES)])
        for piece, part in zip(record["tokens"], record["sentence_ids"], strict=True)
    ]
    marks = itertools.cycle(_TOKEN_MARKS)
    for objective in task.objectives:
        label, classes = record["labels"][objective.name], objective.classes(corpus)
        text.append(f"{objective.name}: ", "bold")
        if objective.level == "sentence":
            text.append(f"{label} ({classes[label]})\n", "green")
        elif objective.level == "vocabulary":
            text.append("shown").append("{hidden}\n", "green")
            for token, hidden in zip(tokens, label, strict=True):
                if hidden is not None:
                    token.stylize("red")
                    token.append(f"{{{hidden}}}", "green")
        else:
            style, sign = next(marks)
            text.append(f"{' or '.join(classes[1:])}{sign}\n", style)
            for token, value in zip(tokens, label, strict=True):
                if value:
                    token.append(sign if len(classes) == 2 else f"{sign}{value}").stylize(style)
    return text + Text(" ").join(tokens) + "\n"
