"""Showing a task's examples, as JSON or in colour."""

import itertools
from typing import Any

from rich.text import Text

from ernie_jax.corpus.store import Corpus
from ernie_jax.data.objective import Task
from ernie_jax.data.schema import UNSCORED
from ernie_jax.data.stream import Example

_PART_STYLES = ("", "cyan", "magenta", "blue")
# A style, and a sign that still shows where there is no colour.
_TOKEN_MARKS = (("bold yellow", "^"), ("underline", "*"), ("reverse", "~"))


def as_record(example: Example, task: Task, corpus: Corpus) -> dict[str, Any]:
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


def as_text(example: Example, task: Task, corpus: Corpus) -> Text:
    record, text = as_record(example, task, corpus), Text()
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
