"""`meta-prompt`: a pool of texts to a soft prompt that few-shot tuning can start from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ernie_jax import files
from ernie_jax.adapt.config import Wishes
from ernie_jax.adapt.epochs import USUAL_EPOCHS
from ernie_jax.adapt.kinds.kind import Example, Given
from ernie_jax.adapt.labelled import Labelled, hold_out
from ernie_jax.adapt.metrics import Scores
from ernie_jax.adapt.prompts import pool as pools
from ernie_jax.adapt.prompts.maml import MetaPrompted
from ernie_jax.adapt.prompts.names import by_label
from ernie_jax.adapt.prompts.soft import Prompted
from ernie_jax.errors import require, require_among, require_at_least
from ernie_jax.workflows import settings
from ernie_jax.workflows.downstream import Downstream, names_of
from ernie_jax.workflows.embed import embed
from ernie_jax.workflows.labeller import Labeller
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
    require_among("--method", method, METHODS)
    require_among("--clustering", clustering, pools.CLUSTERINGS)
    require_at_least(1, {"--tasks": tasks, "--epochs": epochs})
    require(bool(labeller) or not (threshold or thresholds), "--threshold needs --labeller.")
    require(not (labeller and label_field), "Give --labeller or --label-field, not both.")
    require(not embedder or clustering == "kmeans", "--embedder is for --clustering kmeans.")
    folder, terminal, base = tuning_folder(out), Terminal(quiet), Start.open(model)
    start, gin = head_start(base, Prompted), (gin_files, gin_bindings)
    downstream = Downstream(start, *gin, MetaPrompted.defaults())
    meta, seed = downstream.methods.meta_prompt, downstream.run.seed
    wishes, columns = Wishes(names or {}), names_of(text_field)
    if labeller:
        classifier = Labeller(labeller, threshold, thresholds or {})
        by_label(wishes.names, classifier.labels, "--name")  # Before the long work.
        terminal.progress("Labelling", 0, 1)
        task = classifier.label(pool, columns, encoding, seed)
    else:
        task = Labelled.read(pool, pool, "classification", columns, label_field, encoding)
    train, dev = _split(task.train)
    kind = Prompted.upon(Given(task.kind, train, downstream.cutter, downstream.methods, wishes))
    count = len(kind.labels) if clustering == "label" else tasks
    size = 2 * meta.examples * count
    require(len(train) >= size, f"{count} tasks need {size} examples; the pool has {len(train)}.")

    if method == "ppt":
        # As many examples a step as meta-learning has.
        downstream = Downstream(start, *gin, Prompted.defaults() | {"BATCH_SIZE": size})
        epochs = epochs or (None if downstream.run.steps else USUAL_EPOCHS)
    else:
        terminal.progress("Clustering", 0, 1)
        vectors = partial(embed, embedder or model, quiet=True)
        clusters = pools.cluster(train, clustering, count, seed, vectors)
        train = pools.in_tasks(train, clusters, 2 * meta.examples)
        sizes = np.bincount([example.task for example in train])
        more: dict[str, Any] = {"first_order": method == "first-order", "tasks": len(sizes)}
        kind = MetaPrompted(**asdict(kind), **asdict(meta), **more)
        terminal.table([("task sizes", ", ".join(map(str, sizes)))])

    task = replace(task, kind=kind, train=train, dev=dev)
    scores = tune(task, base, downstream, folder, epochs, terminal)
    _write_pool(task, folder.path / "pool.jsonl", by_model=bool(labeller))
    return scores


def _write_pool(task: Labelled, path: Path, by_model: bool) -> None:
    credit = {"labelled_by": "model"} if by_model else {}
    rows = (
        dict(zip(task.fields.texts, e.texts, strict=True))
        | {"label": e.label, "task": e.task, **credit}
        for e in task.train
    )
    files.write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def _split(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """No copy of a held-out text is trained on."""
    held_out = set(hold_out([example.texts for example in examples]))
    train = [example for example in examples if example.texts not in held_out]
    return train, [example for example in examples if example.texts in held_out]
