"""`pretrain`: a corpus to a run."""

import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import jax

from ernie_jax import files, folders
from ernie_jax.corpus.blend import Corpora, piece_counts
from ernie_jax.errors import UserError
from ernie_jax.train import hosts, mesh
from ernie_jax.train.hardware import Hardware, keep_compiled_steps
from ernie_jax.train.pretraining import Pretrainer
from ernie_jax.train.run_folder import RunFolder, differences
from ernie_jax.workflows import inheritance, settings, timing
from ernie_jax.workflows.advice import advising
from ernie_jax.workflows.order import Order
from ernie_jax.workflows.request import Request
from ernie_jax.workflows.run_display import RunDisplay, expectations
from ernie_jax.workflows.terminal import Terminal
from ernie_jax.workflows.training import Training


def pretrain(
    corpus: Corpora,
    out: str | Path,
    *,
    init: str | Path | None = None,
    add_tasks: Sequence[str] = (),
    minutes: float | None = None,
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    host_timeout: int = 60,
    quiet: bool = False,
) -> dict[str, Any]:
    """Trains an encoder in the folder `out`, or resumes the run that is there.

    `corpus` is one corpus, a list, or weights by corpus. With `minutes`, the size and the steps are
    chosen to take that long. Returns the last line of `metrics.jsonl`, with the held-out scores
    under `eval`.
    """
    started = time.monotonic()
    hosts.join(coordinator, processes, process_id, host_timeout)
    terminal = Terminal(quiet or not hosts.is_first())
    with hosts.failing_together(), ExitStack() as stack:
        keep_compiled_steps()
        hardware, folder = Hardware.find(), RunFolder(files.path_of(out))
        stack.callback(terminal.clear)
        if hosts.is_first():
            folder.require_room()
            stack.enter_context(folders.locked(folder.path))
        manifest = hosts.share(hosts.is_first() and folder.has_begun and folder.manifest)[0]
        if manifest:
            gin_files = _still_needed(gin_files)
        request = Request.read(corpus, init, add_tasks, gin_files, gin_bindings, minutes)
        if manifest:
            order = Order.resumed(request, hardware, folder, manifest)
        else:
            flops = minutes and timing.flops_within(60 * minutes, hardware)
            order = Order.new(request, hardware, flops=flops)
        trainers = _trainers(order, hardware)
        _require_agreement(order)
        if minutes and not manifest:
            terminal.progress("Compiling and timing the step", 0, 1)
            with advising(trainers[0]):
                steps = timing.steps_until(started + 60 * minutes, order.curriculum, trainers)
            order = order.with_steps(steps)
            if order.curriculum.run.encoder != trainers[0].run.encoder:
                trainers = _trainers(order, hardware)

        curriculum, trainer, start = order.curriculum, trainers[0], request.start
        notes = inheritance.notes(start, trainer, list(curriculum.tasks)) if start else []
        if hosts.is_first():
            definition = order.definition() | {"request": order.record}
            folder.begin(definition, curriculum.corpus.vocabulary, order.config)
        _require_one_folder(folder, host_timeout)

        display = RunDisplay(terminal, curriculum, trainer)
        display.opening(notes, None if start or manifest else expectations(curriculum))
        with advising(trainer):
            training = Training(curriculum, trainers, folder, display)
            last = training.finish(partial(order.fresh_state, trainer), order.trained_heads)
        display.closing(last, folder.path)
        return last


def _still_needed(gin_files: settings.GinFiles) -> settings.GinFiles:
    """A begun run has stored its model, so it resumes even if its shipped file is gone."""
    return [
        file
        for file in settings.listed(gin_files)
        if settings.exists(file) or Path(file).parent != Path("models")
    ]


def _trainers(order: Order, hardware: Hardware) -> list[Pretrainer]:
    """One for each length of row."""
    curriculum, heads = order.curriculum, order.curriculum.heads
    counts = piece_counts(curriculum.blend) if any(head.candidates for head in heads) else None
    return [
        Pretrainer(run, heads, hardware, mesh.make_mesh(mesh.mesh_shape(run, hardware)), counts)
        for run in filter(None, (curriculum.run, curriculum.long))
    ]


def _require_agreement(order: Order) -> None:
    """Hosts that differ would train on a mixture of two runs, or wait for each other for ever."""
    run = order.curriculum.run
    pace = {name: getattr(run, name) for name in ("checkpoint_every", "eval_every", "eval_batches")}
    ours = order.definition() | pace | {"layout": asdict(run.layout)}
    if changes := differences(hosts.share(hosts.is_first() and ours)[0], ours):
        raise UserError(f"The first host has another {changes}. Give all hosts one command.")


def _require_one_folder(folder: RunFolder, patience: int) -> None:
    """Each host writes its own part of a checkpoint, so copies of one folder will not do."""
    if jax.process_count() == 1:
        return
    name = f"{files.PARTIAL}-{uuid.uuid4().hex}"
    if hosts.is_first():
        files.write_text(folder.path / name, "")
    mark = folder.path / hosts.share(name)[0]
    # A network file system may take a while to show it.
    deadline = time.monotonic() + patience
    while mark not in files.children(folder.path):
        if time.monotonic() > deadline:
            raise UserError(
                f"{folder.path} is not the first host's folder. "
                "Put --out on a file system that all hosts share, or at gs://."
            )
        time.sleep(1)
    hosts.share()
    if hosts.is_first():
        files.remove(mark)
