"""`pretrain`: a corpus to a run."""

import time
from contextlib import closing
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ernie_jax import files
from ernie_jax.corpus.hashing import key_of
from ernie_jax.corpus.store import Corpus
from ernie_jax.errors import DivergedError, UserError
from ernie_jax.train import loop, mesh
from ernie_jax.train.checkpoints import Checkpoints
from ernie_jax.train.evaluation import Evaluator, HeldOut
from ernie_jax.train.hardware import Hardware, keep_compiled_steps
from ernie_jax.train.metrics import MetricsLog
from ernie_jax.train.optimizer import learning_rate
from ernie_jax.train.pretraining import Pretrainer
from ernie_jax.train.run_folder import MANIFEST, RunFolder
from ernie_jax.train.step import Inputs, State
from ernie_jax.workflows import settings
from ernie_jax.workflows.curriculum import Curriculum
from ernie_jax.workflows.run_display import RunDisplay
from ernie_jax.workflows.terminal import Terminal

# Scoring at the end of a shorter stage would cost more than the stage did.
_SHORTEST_SCORED_STAGE = 50


def pretrain(
    corpus: str | Path | Corpus,
    out: str | Path,
    *,
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
    quiet: bool = False,
) -> dict[str, Any]:
    """Trains an encoder on `corpus` in the folder `out`, or resumes the run that is there.

    Returns the last line of `metrics.jsonl`, with the held-out scores under `eval`.
    """
    corpus = corpus if isinstance(corpus, Corpus) else Corpus(corpus)
    folder = RunFolder(Path(out))
    if not (folder.path / MANIFEST).exists():
        files.require_empty(folder.path)
    keep_compiled_steps()
    hardware = Hardware.find()
    loaded = settings.load(gin_files, gin_bindings, on_cpu=hardware.platform == "cpu")
    curriculum = Curriculum(corpus, loaded.run)
    run = curriculum.run
    shape = mesh.mesh_shape(run.layout, hardware.devices, run.encoder, run.batch_size)
    trainer = Pretrainer(run, curriculum.heads, hardware, mesh.make_mesh(shape))
    terminal = Terminal(quiet)
    display = RunDisplay(terminal, curriculum, trainer)

    with files.locked(folder.path):
        folder.begin(curriculum.definition(), corpus.vocabulary)
        files.write_text(folder.path / "config.gin", loaded.operative)
        with (
            closing(Checkpoints(folder.checkpoints, run.checkpoints_kept)) as checkpoints,
            closing(MetricsLog(folder.metrics, checkpoints.latest)) as log,
        ):
            display.opening(checkpoints.latest)
            try:
                _train(curriculum, trainer, checkpoints, log, display)
            except DivergedError as error:
                raise DivergedError(
                    f"{error} That step was not saved. Try a lower LEARNING_RATE in a new run."
                ) from None
            except jax.errors.JaxRuntimeError as error:
                if "RESOURCE_EXHAUSTED" not in str(error):
                    raise
                raise UserError(
                    "The step does not fit the device's memory. For the same result in less, add "
                    f"--gin.Layout.microbatches={2 * trainer.microbatches} "
                    "or --gin.Layout.remat=True."
                ) from None
            finally:
                terminal.clear()
    display.closing(log.last, folder.path)
    return log.last


def _train(
    curriculum: Curriculum,
    trainer: Pretrainer,
    checkpoints: Checkpoints,
    log: MetricsLog,
    display: RunDisplay,
) -> None:
    run, last, done = curriculum.run, curriculum.steps, checkpoints.latest
    if done == last:
        return
    if done:
        state = State(**checkpoints.restore(done, trainer.abstract._asdict()))
    else:
        state = trainer.fresh_state()
    held_out = curriculum.held_out(trainer.microbatches)
    evaluate = Evaluator(trainer.score, [HeldOut(*pair) for pair in held_out])
    stages = curriculum.stages
    ends = {end for end in stages.ends if stages.at(end).stage_steps >= _SHORTEST_SCORED_STAGE}

    def scores(step: int) -> bool:
        return step % run.eval_every == 0 or step == last or step in ends

    def saves(step: int) -> bool:
        return step % run.checkpoint_every == 0 or step == last

    def inputs_at(step: int) -> Inputs:
        batch = trainer.place(curriculum.batch(step))
        key = key_of(run.seed, "dropout", step) % 2**32
        return Inputs(batch, np.float32(_rate(curriculum, step)), np.uint32(key))

    steps = range(done + 1, last + 1)
    for finished in loop.train(
        trainer.step, state, inputs_at, steps, lambda s: scores(s) or saves(s)
    ):
        line = _line(finished, curriculum, trainer.hardware)
        if finished.state and scores(finished.step):
            line["eval"] = evaluate(finished.state.parameters)
        log.write(line)
        display.step(line)
        if finished.state and saves(finished.step):
            log.sync()
            checkpoints.save(finished.step, finished.state._asdict())


def _rate(curriculum: Curriculum, step: int) -> float:
    in_stage = curriculum.stages.at(step).stage_steps
    return learning_rate(curriculum.run.optimizer, step, in_stage, curriculum.steps)


def _line(finished: loop.Finished, curriculum: Curriculum, hardware: Hardware) -> dict[str, Any]:
    turn, values = curriculum.stages.at(finished.step), finished.metrics
    targets = {head: values[f"targets.heads.{head.name}"] for head in curriculum.heads}
    masked = sum(count for head, count in targets.items() if head.level == "vocabulary")
    read = min(values["tokens"], sum(targets.values()))
    flops = curriculum.run.encoder.training_flops(
        values["tokens"], values["attended"], read, masked
    )
    return {
        "step": finished.step,
        "stage": turn.stage,
        "task": turn.task,
        "loss": values["loss"],
        "losses": {name: values[f"loss.{name}"] for name in turn.task.split("+")},
        "tokens": values["tokens"],
        "learning_rate": _rate(curriculum, finished.step),
        "gradient_norm": values["gradient_norm"],
        "time": time.time(),
        "seconds": finished.seconds,
        "tokens_per_second": values["tokens"] / finished.seconds,
        "mfu": hardware.peak_flops and flops / finished.seconds / hardware.peak_flops,
        "input_wait": min(1.0, finished.waited / finished.seconds),
    }
