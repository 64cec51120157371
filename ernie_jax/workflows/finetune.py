"""`finetune` tunes a pre-trained encoder on labelled examples."""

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
from ernie_jax.io.tables.memory import Source
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.report import tuning_display
from ernie_jax.report.progress import TuningProgress
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.settings.downstream import configure
from ernie_jax.train.callbacks import Callbacks
from ernie_jax.train.callbacks.user import UserCallbacks
from ernie_jax.train.driver import fit
from ernie_jax.train.storage import provenance
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.train.storage.saved_model import read_model
from ernie_jax.workflows.opening import open_model

# A small training set needs smaller batches, to make enough steps.
_SMALL_SET_SIZE, _SMALL_BATCH_SIZE = 256, 8


def finetune(
    model: str | Path,
    train: Source,
    dev: Source | None = None,
    out: str | Path | None = None,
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
    """Fine-tunes a model on labelled examples, and keeps the epoch with the best dev score.

    After an interruption, the same call resumes.

    Args:
        model: A run, an exported folder or a Hugging Face name.
        train: The examples to learn from: a file; `hf:NAME[:CONFIG][@SPLIT]` (the train split by
            default); or rows in memory, as an iterable of dictionaries, a pandas or Arrow table,
            or a `datasets` data set.
        dev: The examples that choose the best epoch, in any of those forms; of a Hub data set, the
            validation split by default. Training rows that `dev` has too are left out, unless it
            has them all. Without it, a tenth of `train`, up to 2,000 texts or queries, is held out.
        out: The folder of the tuned model. It is required.
        method: "head" (the default), "dpt" or "prompt"; for generation, "mle" or "cont".
        epochs: The number of epochs; by default 3, or more for a small training set.
        shots: For classification, the number of examples of each label to train on.
        names: For "dpt" and "prompt", the words that stand for each label; by default, the label.
        cue: For "dpt", the word that comes before the labels' names.
        prompt: For "prompt", a soft prompt to start from, such as one from `meta_prompt`.
        kind: "classification", "regression", "ranking", "tagging", "answering" or "generation".
            By default it is inferred from the columns.
        text_field: The text's column, or a pair's two, by name or by number from 1.
        label_field: The label's column. Both kinds of column are by default found by their names.
        encoding: The encoding of text files.
        gin_files: Gin files to load after the default ones.
        gin_bindings: Settings that override those files, such as `{"LEARNING_RATE": 3e-5}`.
        callbacks: Callbacks that receive the metrics of each training step.
        quiet: Whether to print nothing.

    Returns:
        The best epoch's dev metrics by name, as in `eval.json`.

    Raises:
        UserError: If an argument or a row is bad, or `out` holds something else.
    """
    if out is None:
        raise UserError("finetune needs a folder for the tuned model: give out=FOLDER.")
    require_among("--method", method, (None, *methods.METHODS))
    require_at_least(1, {"--shots": shots, "--epochs": epochs})
    folder = tuning_folder(out)
    kind = kind or ("generation" if method in ("mle", "cont") else None)
    read = partial(LabelledData.read, train, dev, kind, as_list(text_field), label_field, encoding)
    task = _read_task(folder, read)
    chosen = methods.choose(method, task.kind.name)
    for option, value in {"names": names, "cue": cue, "prompt": prompt}.items():
        if value and option not in chosen.option_names:
            flag = option.removesuffix("s")
            raise UserError(f"--{flag} is of no use to {chosen.name} by --method {chosen.method}.")
    require(not shots or chosen.name == "classification", f"--shots is not for {chosen.name}.")
    terminal = Terminal(quiet)
    if dev is None:
        total, task = len(task.train), task.with_dev_from_train(shots or 1)
        terminal.say(f"No --dev was given, so {len(task.dev):,} of {total:,} rows are held out.")
    base = open_model(model)
    start = starting_model(base, chosen)
    vocabulary = task.kind.vocabulary(start.vocabulary)
    start = replace(start, vocabulary=vocabulary)
    size = shots * len(task.kind.outputs) if shots else len(task.train)
    defaults = chosen.defaults() | (
        {"BATCH_SIZE": _SMALL_BATCH_SIZE} if size < _SMALL_SET_SIZE else {}
    )
    setup = configure(start, gin_files, gin_bindings, defaults)
    options = MethodOptions(names or {}, cue, _starting_prompt(prompt, base) if prompt else None)
    context = MethodContext(task.kind, task.train, setup.tokenizer, setup.methods, options)
    examples = draw_shots(task.train, shots, setup.run.seed) if shots else task.train
    task = replace(task, kind=chosen.from_context(context), train=examples)
    return tune(task, base, setup, folder, epochs, terminal, callbacks, options.prompt)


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
    """Runs the tuning job of `finetune`, `meta_prompt` or `train_dialogue`.

    Args:
        task: The training and dev examples, and the kind of task.
        base: The model as the user named it.
        setup: The model to start from, with its settings and devices.
        folder: The folder to start or resume the job in.
        epochs: The number of epochs, or None for the default.
        terminal: Where the summary and the progress are printed.
        callbacks: Callbacks that receive the metrics of each training step.
        prompt: The vectors of a soft prompt to start from.

    Returns:
        The best epoch's dev metrics by name.
    """
    user_callbacks = UserCallbacks(callbacks)
    job, kind = Tuning(task, setup, epochs, prompt), task.kind
    with folders.locked(folder.path), ExitStack() as stack:
        stack.callback(terminal.clear)
        folder.begin(job.definition(), setup.model.vocabulary, setup.config)
        provenance.record_tuning(folder, base, len(task.train), len(task.dev), task.trains_on_dev)
        terminal.say(f"Fine-tuning {base.name}")
        terminal.table(tuning_display.summary(job))
        progress = TuningProgress(terminal, task.trains_on_dev)
        fit(job, folder, [job, progress, user_callbacks], terminal.say)
        best = job.finish(folder)
        if kind.method == "prompt":
            StoredPrompt.of(read_model(folder), base).write(folder.path)
        caveat = {"training_scores": True} if task.trains_on_dev else {}
        files.write_json(folder.path / "eval.json", best["eval"] | caveat)
    metric = "training " * task.trains_on_dev + kind.metric
    terminal.say(f"Kept epoch {best['epoch']}, the best by {metric}, in {folder.path}.")
    return dict(best["eval"])


def _read_task(folder: RunFolder, read: Callable[..., LabelledData]) -> LabelledData:
    """Reads the examples. An old job, with no `left_out` on record, keeps its rows and labels."""
    record = folder.manifest["tuning"] if folder.exists else None
    if not record or record.get("left_out") is not None:
        return read().without_dev()
    kind = methods.restore(record)
    task = read(resumed=kind)
    return replace(task, kind=kind) if kind.name == task.kind.name == "tagging" else task


def _starting_prompt(name: str | Path, base: Pretrained) -> np.ndarray:
    if not (stored := StoredPrompt.find(name)):
        raise UserError(
            f"{name} holds no finished prompt.{files.suggest_path(files.path_of(name))}"
        )
    stored.require(base)
    return stored.vectors
