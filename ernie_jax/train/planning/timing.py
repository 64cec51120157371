"""Fitting a run to a time: how fast this hardware is, and how many steps that allows."""

import time
from collections import Counter

import jax
import jax.numpy as jnp

from ernie_jax.errors import UserError
from ernie_jax.train import hosts, mesh
from ernie_jax.train.callbacks.evaluation import SHORTEST_SCORED_STAGE
from ernie_jax.train.evaluation import MORE_AT_THE_END
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.pretraining import Pretraining
from ernie_jax.train.trainer import Trainer

_STEP_SHARE = 0.45  # Of a plain matrix product's rate, what a whole step reaches.
_TIMING_SHARE, _MOST_TIMING_SECONDS = 0.008, 30
_LOOP_OVERHEAD = 1.03  # Building batches and logging.
_SCORING_SHARE = 0.4  # Of a training step's time, and of the time to compile it.
_SPARE_SECONDS = 6  # For the starting weights and the last checkpoint.


def flops_within(seconds: float, hardware: Hardware) -> float:
    """Estimates the training FLOPs that fit the time. Only the model's size depends on this."""
    size = 1024 if hardware.platform == "cpu" else 8192
    matrix, times = jnp.ones((size, size), hardware.dtype), []
    for _ in range(8):
        started = time.perf_counter()
        (matrix @ matrix).block_until_ready()
        times.append(time.perf_counter() - started)
    # The devices of one CPU share its cores.
    count = jax.process_count() if hardware.platform == "cpu" else hardware.devices
    return float(hosts.all_gather(_STEP_SHARE * count * 2 * size**3 / min(times) * seconds)[0])


def steps_until(deadline: float, job: Pretraining) -> int:
    """Times the real step, and returns how many fit before the first host's `deadline`."""
    curriculum, trainers = job.curriculum, list(job.trainers.values())
    run, stages = curriculum.run, curriculum.stages.stages
    ordinary = stages[:-1] if curriculum.long_stage_run else stages
    shares = Counter[tuple[Trainer, str]]()
    for trainer, own in zip(trainers, (ordinary, stages[-1:]), strict=False):
        for stage in own:
            shares.update({(trainer, task): steps for task, steps in stage.items()})
    inputs = {}
    for trainer, task in shares:
        rows = mesh.local_rows(trainer.mesh, trainer.run.batch_size)
        inputs[trainer, task] = trainer.inputs(
            1, curriculum.batch_of(task, 0, rows, trainer.run), 0
        )
    state = trainers[0].fresh_state()

    def mean_step(repeats: int) -> float:
        nonlocal state
        total = 0.0
        for (trainer, task), steps in shares.items():
            started = time.monotonic()
            for _ in range(repeats):
                state, metrics = trainer.step(state, inputs[trainer, task])
            jax.block_until_ready(metrics)
            total += steps * (time.monotonic() - started) / repeats
        return float(hosts.all_gather(total / shares.total())[0])

    started = time.monotonic()
    mean_step(1)
    compiling = time.monotonic() - started
    allowed = hosts.all_gather(min(_MOST_TIMING_SECONDS, _TIMING_SHARE * (deadline - started)))[0]
    seconds = _LOOP_OVERHEAD * mean_step(max(1, int(allowed / mean_step(1) / len(shares))))

    scoring = _SCORING_SHARE * run.eval_batches * len(curriculum.tasks)  # In steps.
    left = deadline - time.monotonic() - _SPARE_SECONDS - _SCORING_SHARE * compiling
    scale = left / seconds / curriculum.steps
    scored_stages = 1 + sum(scale * sum(s.values()) >= SHORTEST_SCORED_STAGE for s in stages[:-1])
    steps = (left / seconds - scoring * (scored_stages + MORE_AT_THE_END / 2)) / (
        1 + scoring / run.eval_every
    )
    steps = hosts.all_gather(int(steps))[0]
    if steps < len(stages):
        raise UserError("--minutes leaves no time to train after compiling the step. Give it more.")
    return int(steps)
