"""`meta_prompt` pre-trains a soft prompt on a pool of texts, for few-shot tuning to start from."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ernie_jax.adapt.config import MethodOptions
from ernie_jax.adapt.epochs import DEFAULT_EPOCHS
from ernie_jax.adapt.kinds.kind import MethodContext
from ernie_jax.adapt.labelled import LabelledData
from ernie_jax.adapt.metrics import Scores
from ernie_jax.adapt.prompts import pool as pools
from ernie_jax.adapt.prompts.labeller import Labeller
from ernie_jax.adapt.prompts.maml import MetaPrompted
from ernie_jax.adapt.prompts.names import by_label
from ernie_jax.adapt.prompts.soft import Prompted
from ernie_jax.adapt.sources import as_list
from ernie_jax.adapt.tuning import starting_model, tuning_folder
from ernie_jax.errors import require, require_among, require_at_least
from ernie_jax.io.tables.memory import Source, open_source
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.settings.downstream import configure
from ernie_jax.train.callbacks import Callbacks
from ernie_jax.workflows.embed import embed
from ernie_jax.workflows.finetune import tune
from ernie_jax.workflows.load import on_devices
from ernie_jax.workflows.opening import open_model, open_model_or_prompt

METHODS = ("maml", "first-order", "ppt")


def meta_prompt(
    model: str | Path,
    pool: Source,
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
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
    callbacks: Callbacks = (),
    quiet: bool = False,
) -> Scores:
    """Pre-trains a soft prompt for `finetune(method="prompt")` to start from.

    After an interruption, the same call resumes.

    Args:
        model: A run, an exported folder or a Hugging Face name.
        pool: Labelled texts, or raw ones if there is a `labeller`: a file;
            `hf:NAME[:CONFIG][@SPLIT]` (the train split by default); or rows in memory, as an
            iterable of dictionaries, a pandas or Arrow table, or a `datasets` data set.
        out: The folder of the prompt.
        method: "maml", "first-order" (MAML without second derivatives) or "ppt" (plain training).
        clustering: How the pool is split into tasks: "kmeans", "lda", "random" or "label".
        tasks: The number of tasks, unless there is one for each label.
        embedder: The model whose vectors k-means clusters; by default, `model`.
        labeller: A tuned classifier that labels the pool.
        threshold: The probability that the labeller's answer must exceed for a text to be used.
            By default it is halfway from a uniform guess to 1.
        thresholds: Thresholds for single labels, which override `threshold`.
        names: The words that stand for each label; by default, the label.
        epochs: The number of epochs; by default 3.
        text_field: The text's column, or a pair's two, by name or by number from 1.
        label_field: The label's column. Both kinds of column are by default found by their names.
        encoding: The encoding of text files.
        gin_files: Gin files to load after the default ones.
        gin_bindings: Settings that override those files, such as `{"SEQ_LEN": 128}`.
        callbacks: Callbacks that receive the metrics of each training step.
        quiet: Whether to print nothing.

    Returns:
        The prompt's metrics by name, on a held-out part of the pool.

    Raises:
        UserError: If an argument or a row is bad, or the pool is too small.
    """
    require_among("--method", method, METHODS)
    require_among("--clustering", clustering, pools.CLUSTERINGS)
    require_at_least(1, {"--tasks": tasks, "--epochs": epochs})
    require(bool(labeller) or not (threshold or thresholds), "--threshold needs --labeller.")
    require(not (labeller and label_field), "Give --labeller or --label-field, not both.")
    require(not embedder or clustering == "kmeans", "--embedder is for --clustering kmeans.")
    pool = open_source(pool, "The pool")
    folder, terminal, base = tuning_folder(out), Terminal(quiet), open_model(model)
    start, gin = starting_model(base, Prompted), (gin_files, gin_bindings)
    setup = configure(start, *gin, MetaPrompted.defaults())
    meta, seed = setup.methods.meta_prompt, setup.run.seed
    options, columns = MethodOptions(names or {}), as_list(text_field)
    if labeller:
        tuned = open_model_or_prompt(labeller).require_tuned()
        classifier = Labeller(tuned, threshold, thresholds or {})
        by_label(options.names, classifier.labels, "--name")  # Fails before labelling starts.
        terminal.progress("Labelling", 0, 1)
        task = classifier.label(
            on_devices(tuned, (), (), Terminal(True)), pool, columns, encoding, seed
        )
    else:
        task = LabelledData.read(pool, None, "classification", columns, label_field, encoding)
    train, dev = pools.split(task.train)
    kind = Prompted.from_context(
        MethodContext(task.kind, train, setup.tokenizer, setup.methods, options)
    )
    count = len(kind.labels) if clustering == "label" else tasks
    size = 2 * meta.examples * count
    require(len(train) >= size, f"{count} tasks need {size} examples; the pool has {len(train)}.")

    if method == "ppt":
        # Each step has as many examples as a step of meta-learning.
        setup = configure(start, *gin, Prompted.defaults() | {"BATCH_SIZE": size})
        epochs = epochs or (None if setup.run.steps else DEFAULT_EPOCHS)
    else:
        terminal.progress("Clustering", 0, 1)
        vectors = partial(embed, embedder or model, quiet=True)
        clusters = pools.cluster(train, clustering, count, seed, vectors)
        train = pools.assign_tasks(train, clusters, 2 * meta.examples)
        sizes = np.bincount([example.task for example in train])
        maml: dict[str, Any] = {"first_order": method == "first-order", "tasks": len(sizes)}
        kind = MetaPrompted(**asdict(kind), **asdict(meta), **maml)
        terminal.table([("task sizes", ", ".join(map(str, sizes)))])

    task = replace(task, kind=kind, train=train, dev=dev)
    scores = tune(task, base, setup, folder, epochs, terminal, callbacks)
    pools.write(task, folder.path / "pool.jsonl", by_model=bool(labeller))
    return scores
