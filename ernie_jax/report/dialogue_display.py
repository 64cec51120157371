"""What `dialogue evaluate` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from ernie_jax.report.terminal import Terminal

_COLUMNS = ("success", "precision", "recall", "f1")


def show_scores(rows: Sequence[Mapping[str, Any]], terminal: Terminal) -> None:
    cells = (
        (r["method"], str(r["words"]), str(r["dialogues"]), *(f"{r[c]:.3f}" for c in _COLUMNS))
        for r in rows
    )
    terminal.table(cells, ("method", "words", "dialogues", *_COLUMNS), right=6)
    for row in rows:
        for sample in row["samples"]:
            terminal.say(f"\n{row['method']}: {', '.join(sample['words'])}")
            terminal.table((turn["speaker"], turn["text"]) for turn in sample["turns"])
