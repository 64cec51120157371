"""`meta-prompt`: a pool of texts to a soft prompt that few-shot tuning can start from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from ernie_jax import files
from ernie_jax.adapt.config import Wishes
from ernie_jax.adapt.epochs import USUAL_EPOCHS
from ernie_jax.adapt.kinds import Classification
from ernie_jax.adapt.kinds.kind import Example, Given
from ernie_jax.adapt.labelled import Labelled, hold_out
from ernie_jax.adapt.metrics import Scores
from ernie_jax.adapt.prompts import pool as pools
from ernie_jax.adapt.prompts.maml import MetaPrompted
from ernie_jax.adapt.prompts.names import by_label
from ernie_jax.adapt.prompts.soft import Prompted
from ernie_jax.adapt.table import Fields
from ernie_jax.errors import require
from ernie_jax.workflows import settings
from ernie_jax.workflows.downstream import Downstream, names_of, rows_of
from ernie_jax.workflows.embed import embed
from ernie_jax.workflows.predict import predict
from ernie_jax.workflows.start import Start
from ernie_jax.workflows.terminal import Terminal
from ernie_jax.workflows.tuned import head_start, tune, tuning_folder

METHODS = ("maml", "first-order", "ppt")


def meta_prompt(
    model: str | Path,
    pool: str | Path,
    out: str | Path,
    *,
    method: str = "maml",
    clustering: str = "kmeans",
    tasks: int = 10,
    embedder: str | Path | None = None,
    labeller: str | Path | None = None,
    threshold: float | None = None,
    thresholds: Mapping[str, float] | None = None,
    names: Mapping[str, str] | None = None,
    epochs: int | None = None,
    text_field: str | Sequence[str] = (),
    label_field: str | None = None,
    encoding: str = "utf-8",
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
    quiet: bool = False,
) -> Scores:
    """Pre-trains a prompt for `model` in the folder `out`, or resumes there.

    `pool` is a labelled file, or raw text for the tuned classifier `labeller` to label.
    Returns the prompt's scores on a held-out part of the pool.
    """
    require(method in METHODS, f"--method is one of {', '.join(METHODS)}; got {method!r}.")
    ways = ", ".join(pools.CLUSTERINGS)
    require(clustering in pools.CLUSTERINGS, f"--clustering is one of {ways}; got {clustering!r}.")
    require(tasks > 0, f"--tasks must be at least 1; got {tasks}.")
    require(epochs is None or epochs > 0, f"--epochs must be at least 1; got {epochs}.")
    require(bool(labeller) or not (threshold or thresholds), "--threshold needs --labeller.")
    require(not (labeller and label_field), "Give --labeller or --label-field, not both.")
    require(not embedder or clustering == "kmeans", "--embedder is for --clustering kmeans.")
    folder, terminal, base = tuning_folder(out), Terminal(quiet), Start.open(model)
    start, gin = head_start(base, Prompted), (gin_files, gin_bindings)
    downstream = Downstream(start, *gin, MetaPrompted.defaults())
    meta, seed = downstream.methods.meta_prompt, downstream.run.seed
    if labeller:
        limits = _limits(labeller, threshold, thresholds or {})
        by_label(names or {}, list(limits), "--name")  # Before the long work.
        terminal.progress("Labelling", 0, 1)
        task = _label(labeller, pool, limits, names_of(text_field), encoding, seed)
    else:
        task = Labelled.read(
            pool, pool, "classification", names_of(text_field), label_field, encoding
        )
    train, dev = _split(task.train)
    wishes = Wishes(names or {})
    plain = Prompted.upon(Given(task.kind, train, downstream.cutter, downstream.methods, wishes))
    count = len(plain.labels) if clustering == "label" else tasks
    size = 2 * meta.examples * count
    require(len(train) >= size, f"{count} tasks need {size} examples; the pool has {len(train)}.")

    kind = plain
    if method == "ppt":
        # As many examples a step as meta-learning has.
        downstream = Downstream(start, *gin, Prompted.defaults() | {"BATCH_SIZE": size})
        epochs = epochs if epochs is not None or downstream.run.steps else USUAL_EPOCHS
    else:
        terminal.progress("Clustering", 0, 1)
        found = pools.cluster(
            train,
            clustering,
            count,
            seed,
            lambda texts: embed(embedder or model, texts, quiet=True),
        )
        train = _in_tasks(train, found, 2 * meta.examples)
        count = 1 + max(example.task for example in train)
        more = {**asdict(meta), "first_order": method == "first-order", "tasks": count}
        kind = MetaPrompted(**asdict(plain), **more)
        terminal.table([("task sizes", ", ".join(map(str, np.bincount([e.task for e in train]))))])
    task = replace(task, kind=kind, train=train, dev=dev)
    scores = tune(task, base, downstream, folder, epochs, terminal)
    credit = {"labelled_by": "model"} if labeller else {}
    rows = (
        dict(zip(task.fields.texts, e.texts, strict=True))
        | {"label": e.label, "task": e.task, **credit}
        for e in train
    )
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    files.write_text(folder.path / "pool.jsonl", "".join(lines))
    return scores


def _limits(
    labeller: str | Path, usual: float | None, given: Mapping[str, float]
) -> dict[str, float]:
    """For each of its labels. By default, halfway from a blind guess to certainty."""
    record = Start.open_tuned(labeller).model.tuning
    require(record["kind"] == "classification", f"--labeller {labeller} is not a classifier.")
    labels = record["outputs"]
    usual = (1 + 1 / len(labels)) / 2 if usual is None else usual
    return dict.fromkeys(labels, usual) | by_label(given, labels, "--threshold")


def _label(
    labeller: str | Path,
    source: str | Path,
    limits: Mapping[str, float],
    text_fields: Sequence[str],
    encoding: str,
    seed: int,
) -> Labelled:
    fields = Fields("texts", Start.open_tuned(labeller).model.tuning["texts"], "label")
    parts = rows_of(source, fields._replace(label=None), text_fields, encoding)
    examples = [Classification.read(row, labelled=False) for rows in parts for row in rows]
    examples = [example for example in examples if any(example.texts)]
    predictions = predict(labeller, [example.texts for example in examples], quiet=True)
    kept = pools.confident(examples, predictions, limits, seed)
    return Labelled(Classification(list(limits)), fields, kept, kept, 0)


def _split(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """No copy of a held-out text is trained on."""
    held_out = set(hold_out([example.texts for example in examples]))
    train = [example for example in examples if example.texts not in held_out]
    return train, [example for example in examples if example.texts in held_out]


def _in_tasks(examples: Sequence[Example], clusters: np.ndarray, least: int) -> list[Example]:
    """A cluster too small to fill a step is left out."""
    large = np.flatnonzero(np.bincount(clusters) >= least).tolist()
    pairs = zip(examples, clusters.tolist(), strict=True)
    return [example._replace(task=large.index(n)) for example, n in pairs if n in large]
