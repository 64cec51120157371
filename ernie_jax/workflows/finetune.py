"""`finetune`: a pre-trained encoder and labelled files to a tuned model."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ernie_jax.adapt import methods
from ernie_jax.adapt.config import MethodOptions
from ernie_jax.adapt.kinds.kind import MethodContext
from ernie_jax.adapt.labelled import LabelledData, draw_shots
from ernie_jax.adapt.metrics import Scores
from ernie_jax.adapt.prompts.stored import StoredPrompt
from ernie_jax.adapt.setup import Setup
from ernie_jax.adapt.sources import as_list
from ernie_jax.adapt.tuning import Tuning, starting_model, tuning_folder
from ernie_jax.errors import UserError, require, require_among, require_at_least
from ernie_jax.io import files, folders
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.report import tuning_display
from ernie_jax.report.progress import TuningProgress
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.settings.downstream import configure
from ernie_jax.train.callbacks import Callbacks
from ernie_jax.train.driver import fit
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.train.storage.saved_model import read_model
from ernie_jax.workflows.opening import open_model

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
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
    callbacks: Callbacks = (),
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
    read = partial(LabelledData.read, train, dev, kind, as_list(text_field), label_field, encoding)
    task = _task_for(folder, read)
    chosen = methods.choose(method, task.kind.name)
    for option, value in {"names": names, "cue": cue, "prompt": prompt}.items():
        if value and option not in chosen.takes:
            flag = option.removesuffix("s")
            raise UserError(f"--{flag} is of no use to {chosen.name} by --method {chosen.method}.")
    require(not shots or chosen.name == "classification", f"--shots is not for {chosen.name}.")
    base = open_model(model)
    start = starting_model(base, chosen)
    vocabulary = task.kind.vocabulary(start.vocabulary)
    start = replace(start, vocabulary=vocabulary)
    size = shots * len(task.kind.outputs) if shots else len(task.train)
    defaults = chosen.defaults() | ({"BATCH_SIZE": _SMALL_BATCH} if size < _FEW else {})
    setup = configure(start, gin_files, gin_bindings, defaults)
    options = MethodOptions(names or {}, cue, _starting_prompt(prompt, base) if prompt else None)
    context = MethodContext(task.kind, task.train, setup.tokenizer, setup.methods, options)
    examples = draw_shots(task.train, shots, setup.run.seed) if shots else task.train
    task = replace(task, kind=chosen.from_context(context), train=examples)
    return tune(task, base, setup, folder, epochs, Terminal(quiet), callbacks, options.prompt)


def tune(
    task: LabelledData,
    base: Pretrained,
    setup: Setup,
    folder: RunFolder,
    epochs: int | None,
    terminal: Terminal,
    callbacks: Callbacks,
    prompt: np.ndarray | None = None,
) -> Scores:
    """Runs the tuning job of `finetune`, `meta_prompt` or `train_dialogue`, in `folder`."""
    job, kind = Tuning(task, setup, epochs, prompt), task.kind
    with folders.locked(folder.path), ExitStack() as stack:
        stack.callback(terminal.clear)
        folder.begin(job.definition(), setup.model.vocabulary, setup.config)
        terminal.say(f"Fine-tuning {base.name}")
        terminal.table(tuning_display.summary(job))
        progress = TuningProgress(terminal, task.trains_on_dev)
        fit(job, folder, [job, progress, *callbacks], terminal.say)
        best = job.finish(folder)
        if kind.method == "prompt":
            StoredPrompt.of(read_model(folder), base).write(folder.path)
        caveat = {"training_scores": True} if task.trains_on_dev else {}
        files.write_json(folder.path / "eval.json", best["eval"] | caveat)
    metric = "training " * task.trains_on_dev + kind.metric
    terminal.say(f"Kept epoch {best['epoch']}, the best by {metric}, in {folder.path}.")
    return dict(best["eval"])


def _task_for(folder: RunFolder, read: Callable[..., LabelledData]) -> LabelledData:
    """An older job, whose record has no `left_out`, goes on with the rows and labels it had."""
    record = folder.manifest["tuning"] if folder.exists else None
    if not record or record.get("left_out") is not None:
        return read().without_dev()
    kind = methods.restore(record)
    task = read(settled=kind)
    return replace(task, kind=kind) if kind.name == task.kind.name == "tagging" else task


def _starting_prompt(name: str | Path, base: Pretrained) -> np.ndarray:
    if not (stored := StoredPrompt.find(name)):
        raise UserError(f"{name} holds no finished prompt.{files.nearest_to(files.path_of(name))}")
    stored.require(base)
    return stored.vectors
