"""`pretrain`: a corpus to a run."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ernie_jax.corpus.store.blend import Corpora
from ernie_jax.io import files, folders
from ernie_jax.report import run_display
from ernie_jax.report.progress import PretrainingProgress
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.settings.arguments import PretrainArguments
from ernie_jax.settings.pretraining import ResolvedRun
from ernie_jax.train import hosts, warm_start
from ernie_jax.train.agreement import require_same_folder, require_same_run
from ernie_jax.train.callbacks import Callbacks
from ernie_jax.train.callbacks.user import UserCallbacks
from ernie_jax.train.driver import fit
from ernie_jax.train.hardware import Hardware, enable_compilation_cache
from ernie_jax.train.planning import timing
from ernie_jax.train.pretraining import Pretraining
from ernie_jax.train.storage import provenance
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.workflows.opening import open_model


def pretrain(
    corpus: Corpora,
    out: str | Path,
    *,
    init: str | Path | None = None,
    add_tasks: Sequence[str] = (),
    minutes: float | None = None,
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    host_timeout: int = 60,
    callbacks: Callbacks = (),
    quiet: bool = False,
) -> dict[str, Any]:
    """Trains an encoder in the folder `out`, or resumes the run that is there.

    Args:
        corpus: A corpus or its folder, a list of them, or weights by corpus.
        out: The run's folder.
        init: A model to start from. A run, an exported folder or a Hugging Face name.
        add_tasks: Tasks to add to those of the run `init`.
        minutes: A time budget, from which the model's size and the steps are chosen.
        gin_files: Gin files to load, ours or yours, as with `--gin_file`.
        gin_bindings: Settings by name, or gin statements, as with `--gin.NAME=VALUE`.
        coordinator: On several hosts, the first one's `HOST:PORT`, or "auto".
        processes: The number of hosts.
        process_id: This host's number, from 0.
        host_timeout: The seconds after which a silent host counts as lost.
        callbacks: Functions to call with each step's metrics, or `Callback` objects.
        quiet: Prints nothing.

    Returns:
        The last step's metrics, with the held-out scores under `eval`.
    """
    deadline, user_callbacks = time.monotonic() + 60 * (minutes or 0), UserCallbacks(callbacks)
    hosts.join(coordinator, processes, process_id, host_timeout)
    terminal = Terminal(quiet or not hosts.is_first())
    with hosts.failing_together(), ExitStack() as stack:
        enable_compilation_cache()
        hardware, folder = Hardware.find(), RunFolder(files.path_of(out))
        stack.callback(terminal.clear)
        if hosts.is_first():
            folder.require_writable()
            stack.enter_context(folders.locked(folder.path))

        # Settle the settings: a resumed run has stored its own, and a new one gets the defaults.
        manifest = hosts.from_first(lambda: folder.manifest if folder.exists else None)
        model = open_model(init) if init else None
        gin_files = gin_config.for_resuming(gin_files) if manifest else gin_files
        arguments = PretrainArguments.parse(
            corpus, model, add_tasks, gin_files, gin_bindings, minutes
        )
        if manifest:
            resolved = ResolvedRun.resumed(arguments, hardware, folder, manifest)
        else:
            flops = timing.flops_within(60 * minutes, hardware) if minutes else None
            resolved = ResolvedRun.new(arguments, hardware, flops=flops)
        job = Pretraining(resolved.curriculum, hardware, model)
        require_same_run(resolved.definition(), resolved.curriculum.run)
        if minutes and not manifest:
            terminal.progress("Compiling and timing the step", 0, 1)
            with job.trainer.explaining_failures():
                resolved = resolved.with_steps(timing.steps_until(deadline, job))
            job = job.with_curriculum(resolved.curriculum)

        curriculum = resolved.curriculum
        notes = warm_start.summary(model, job.trainer, list(curriculum.tasks)) if model else []
        if hosts.is_first():
            definition = resolved.definition() | {"request": resolved.record}
            folder.begin(definition, curriculum.corpus.vocabulary, resolved.config)
            provenance.record_pretraining(folder, model, curriculum.blend)
        require_same_folder(folder, host_timeout)

        run_display.opening(terminal, curriculum, job.trainer, notes, not (model or manifest))
        hooks = [
            *job.callbacks(folder, terminal.say),
            PretrainingProgress(terminal),
            user_callbacks,
        ]
        last = fit(job, folder, hooks, terminal.say)
        run_display.closing(terminal, curriculum, last, folder.path)
        return last
