"""`predict`: a tuned model's answer for each row of a file, in order."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ernie_jax.adapt import forward, kinds
from ernie_jax.adapt.kinds.kind import Prediction
from ernie_jax.adapt.table import Fields
from ernie_jax.adapt.windows import count_truncated
from ernie_jax.errors import UserError
from ernie_jax.workflows import settings
from ernie_jax.workflows.downstream import Downstream, Source, rows_of
from ernie_jax.workflows.start import Start
from ernie_jax.workflows.terminal import Terminal


def predict(
    tuned: str | Path,
    source: Source,
    *,
    text_field: str | Sequence[str] = (),
    encoding: str = "utf-8",
    all_scores: bool = False,
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
    quiet: bool = False,
) -> list[Prediction]:
    """`source` is a file, or a list of texts or pairs. Returns a dictionary for each row."""
    how = text_field, encoding, all_scores, (gin_files, gin_bindings), quiet
    return [one for part in predict_in_parts(tuned, source, *how) for one in part]


def predict_in_parts(
    tuned: str | Path,
    source: Source,
    text_field: str | Sequence[str],
    encoding: str,
    all_scores: bool,
    gin: tuple[settings.GinFiles, settings.Bindings],
    quiet: bool = False,
) -> Iterator[list[Prediction]]:
    start = Start.open(tuned)
    if not (record := start.model.tuning):
        raise UserError(f"{tuned} was not made by finetune; give the folder that was its --out.")
    terminal = Terminal(quiet)
    if start.run and start.step < start.run.manifest["steps"]:
        terminal.note(f"{tuned} is unfinished; this is its best epoch so far.")
    kind = kinds.restore(record)
    parts = rows_of(source, Fields(kind.layout, record["texts"]), text_field, encoding)
    downstream, truncated = Downstream(start, *gin), 0
    logits = downstream.loaded(forward.logits, [kind.head], kind.level == "token")
    for rows in parts:
        examples = [kind.read(row, labelled=False) for row in rows]
        windows = kind.windows(examples, downstream.cutter)
        truncated += count_truncated(windows)
        predictions = kind.decode(examples, windows, logits(windows))
        for prediction in () if all_scores else predictions:
            prediction.pop("scores", None)
        yield [
            prediction if row.id is None else {"id": row.id, **prediction}
            for row, prediction in zip(rows, predictions, strict=True)
        ]
    if truncated:
        terminal.note(f"{truncated:,} row(s) were truncated to {downstream.run.seq_len} tokens.")
