"""`predict`: a tuned model's answer for each row of a file, in order."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ernie_jax.adapt import methods
from ernie_jax.adapt.kinds.kind import Prediction
from ernie_jax.adapt.table import Fields, Row
from ernie_jax.adapt.windows import count_truncated
from ernie_jax.workflows import settings
from ernie_jax.workflows.downstream import Downstream, Source, names_of, rows_of
from ernie_jax.workflows.start import Start
from ernie_jax.workflows.terminal import Terminal


def predict(
    tuned: str | Path,
    source: Source,
    *,
    model: str | Path | None = None,
    text_field: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    encoding: str = "utf-8",
    all_scores: bool = False,
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
    quiet: bool = False,
) -> list[Prediction]:
    """`source` is a file, or a list of texts or pairs. Returns a dictionary for each row.

    Each has its `row`, from 1, and the columns to `keep`. An empty row's answer is None.
    For a soft prompt, `model` says where its model now is.
    """
    how = model, text_field, names_of(keep), encoding, all_scores, (gin_files, gin_bindings), quiet
    return [one for part in predict_in_parts(tuned, source, *how) for one in part]


def predict_in_parts(
    tuned: str | Path,
    source: Source,
    model: str | Path | None,
    text_field: str | Sequence[str],
    keep: Sequence[str],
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
    parts = rows_of(source, Fields(kind.layout, record["texts"]), text_field, encoding, keep)
    downstream = Downstream(start, *gin, kind.bindings())
    engine, weights = downstream.load([kind.head], kind.model)
    predictor = kind.predictor(engine, downstream.cutter, downstream.methods)
    names = [name for name in kind.gives if all_scores or name != "scores"]
    done = empty = truncated = 0
    for rows in parts:
        examples = [kind.read(row, labelled=False) for row in rows]
        filled = {at: example for at, example in enumerate(examples) if any(example.texts)}
        answers: dict[int, Prediction] = {}
        if some := list(filled.values()):
            windows = kind.windows(some, downstream.cutter)
            truncated += count_truncated(windows)
            answers = dict(zip(filled, predictor(weights, some, windows), strict=True))
        yield [
            _result(done + at + 1, row, {name: answers.get(at, {}).get(name) for name in names})
            for at, row in enumerate(rows)
        ]
        done, empty = done + len(rows), empty + len(rows) - len(filled)
    if empty:
        terminal.note(f"{empty:,} row(s) have no text, and their results are null.")
    if truncated:
        length = downstream.run.seq_len
        terminal.note(f"{truncated:,} row(s) were truncated to fit SEQ_LEN = {length}.")


def _result(number: int, row: Row, answer: Prediction) -> Prediction:
    """A kept column gives way to a part of the answer with the same name."""
    result: Prediction = {"row": number}
    for name, cell in {**({} if row.id is None else {"id": row.id}), **row.kept}.items():
        while name in result or name in answer:
            name = f"input_{name}"
        result[name] = cell if cell == cell else None  # JSON has no NaN.
    return result | answer
