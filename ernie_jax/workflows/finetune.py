"""`finetune`: a pre-trained encoder and labelled files to a tuned model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ernie_jax import files
from ernie_jax.adapt import methods
from ernie_jax.adapt.config import Wishes
from ernie_jax.adapt.kinds.kind import Given
from ernie_jax.adapt.labelled import Labelled, draw_shots
from ernie_jax.adapt.metrics import Scores
from ernie_jax.adapt.prompts.stored import StoredPrompt
from ernie_jax.errors import UserError, require, require_among, require_at_least
from ernie_jax.train.run_folder import RunFolder
from ernie_jax.workflows import settings
from ernie_jax.workflows.downstream import Downstream, names_of
from ernie_jax.workflows.start import Start
from ernie_jax.workflows.terminal import Terminal
from ernie_jax.workflows.tuned import head_start, tune, tuning_folder

_FEW, _SMALL_BATCH = 256, 8  # Few examples need smaller batches, to make enough steps.


def finetune(
    model: str | Path,
    train: str | Path,
    dev: str | Path,
    out: str | Path,
    *,
    method: str | None = None,
    epochs: int | None = None,
    shots: int | None = None,
    names: Mapping[str, str] | None = None,
    cue: str | None = None,
    prompt: str | Path | None = None,
    kind: str | None = None,
    text_field: str | Sequence[str] = (),
    label_field: str | None = None,
    encoding: str = "utf-8",
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
    quiet: bool = False,
) -> Scores:
    """Tunes `model` in the folder `out`, or resumes there, and keeps the best epoch by `dev`.

    `model` is a run, a model's folder or a Hugging Face name. Returns that epoch's dev metrics.
    Rows that `dev` has too are not trained on, unless it is the training file.
    """
    require_among("--method", method, (None, *methods.METHODS))
    require_at_least(1, {"--shots": shots, "--epochs": epochs})
    folder = tuning_folder(out)
    kind = kind or ("generation" if method in ("mle", "cont") else None)
    read = partial(Labelled.read, train, dev, kind, names_of(text_field), label_field, encoding)
    task = _task_for(folder, read)
    chosen = methods.choose(method, task.kind.name)
    for wish, value in {"names": names, "cue": cue, "prompt": prompt}.items():
        if value and wish not in chosen.takes:
            flag = wish.removesuffix("s")
            raise UserError(f"--{flag} is of no use to {chosen.name} by --method {chosen.method}.")
    require(not shots or chosen.name == "classification", f"--shots is not for {chosen.name}.")
    base = Start.open(model)
    start = head_start(base, chosen)
    vocabulary = task.kind.vocabulary(start.model.vocabulary)
    start = replace(start, model=replace(start.model, vocabulary=vocabulary))
    size = shots * len(task.kind.outputs) if shots else len(task.train)
    defaults = chosen.defaults() | ({"BATCH_SIZE": _SMALL_BATCH} if size < _FEW else {})
    downstream = Downstream(start, gin_files, gin_bindings, defaults)
    wishes = Wishes(names or {}, cue, _starting_prompt(prompt, base) if prompt else None)
    given = Given(task.kind, task.train, downstream.cutter, downstream.methods, wishes)
    examples = draw_shots(task.train, shots, downstream.run.seed) if shots else task.train
    task = replace(task, kind=chosen.upon(given), train=examples)
    return tune(task, base, downstream, folder, epochs, Terminal(quiet), wishes.prompt)


def _task_for(folder: RunFolder, read: Callable[..., Labelled]) -> Labelled:
    """An older job, whose record has no `left_out`, goes on with the rows and labels it had."""
    record = folder.manifest["tuning"] if folder.has_begun else None
    if not record or record.get("left_out") is not None:
        return read().without_dev()
    kind = methods.restore(record)
    task = read(settled=kind)
    return replace(task, kind=kind) if kind.name == task.kind.name == "tagging" else task


def _starting_prompt(name: str | Path, base: Start) -> np.ndarray:
    if not (stored := StoredPrompt.find(name)):
        raise UserError(f"{name} holds no finished prompt.{files.nearest_to(files.path_of(name))}")
    stored.require(base.name, base.checksum)
    return stored.vectors
