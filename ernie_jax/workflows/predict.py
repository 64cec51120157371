"""`predict`: a tuned model's answer for each row of a file, in order."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ernie_jax.adapt import methods
from ernie_jax.adapt.kinds.kind import Prediction
from ernie_jax.adapt.table import Fields
from ernie_jax.adapt.windows import count_truncated
from ernie_jax.workflows import settings
from ernie_jax.workflows.downstream import Downstream, Source, rows_of
from ernie_jax.workflows.start import Start
from ernie_jax.workflows.terminal import Terminal


def predict(
    tuned: str | Path,
    source: Source,
    *,
    model: str | Path | None = None,
    text_field: str | Sequence[str] = (),
    encoding: str = "utf-8",
    all_scores: bool = False,
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
    quiet: bool = False,
) -> list[Prediction]:
    """`source` is a file, or a list of texts or pairs. Returns a dictionary for each row.

    For a soft prompt, `model` says where its model now is.
    """
    how = model, text_field, encoding, all_scores, (gin_files, gin_bindings), quiet
    return [one for part in predict_in_parts(tuned, source, *how) for one in part]


def predict_in_parts(
    tuned: str | Path,
    source: Source,
    model: str | Path | None,
    text_field: str | Sequence[str],
    encoding: str,
    all_scores: bool,
    gin: tuple[settings.GinFiles, settings.Bindings],
    quiet: bool = False,
) -> Iterator[list[Prediction]]:
    start, terminal = Start.open_tuned(tuned, model), Terminal(quiet)
    record = start.model.tuning
    if start.run and start.step < start.run.manifest["steps"]:
        terminal.note(f"{tuned} is unfinished; this is its best epoch so far.")
    kind = methods.restore(record)
    parts = rows_of(source, Fields(kind.layout, record["texts"]), text_field, encoding)
    downstream, truncated = Downstream(start, *gin, kind.bindings()), 0
    engine, weights = downstream.load([kind.head], kind.model)
    predictor = kind.predictor(engine, downstream.cutter, downstream.methods)
    for rows in parts:
        examples = [kind.read(row, labelled=False) for row in rows]
        windows = kind.windows(examples, downstream.cutter)
        truncated += count_truncated(windows)
        predictions = predictor(weights, examples, windows)
        for prediction in () if all_scores else predictions:
            prediction.pop("scores", None)
        yield [
            prediction if row.id is None else {"id": row.id, **prediction}
            for row, prediction in zip(rows, predictions, strict=True)
        ]
    if truncated:
        length = downstream.run.seq_len
        terminal.note(f"{truncated:,} row(s) were truncated to fit SEQ_LEN = {length}.")
