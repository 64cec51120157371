"""A run's memory, network traffic and hours on a cluster."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ernie_jax.model.model import count_targets, training_flops
from ernie_jax.train import mesh
from ernie_jax.train.config import Run
from ernie_jax.train.curriculum import Curriculum
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.planning.collectives import traffic
from ernie_jax.train.planning.simulation import SimulatedStep, simulate
from ernie_jax.train.planning.topology import Topology

_TOKENS_TO_TIME = 2e6
# JAX takes three quarters of a GPU's memory; a TPU's runtime keeps a little for itself.
_USABLE = {"gpu": 0.75, "tpu": 0.95}


class _Work(NamedTuple):
    """One step of a task."""

    flops: float
    loading: float  # Seconds of one core, for one host's rows.


class Phase(NamedTuple):
    """The part of the run that has rows of one length."""

    run: Run
    steps: Counter[str]  # By task.
    step: SimulatedStep


def simulate_phases(curriculum: Curriculum, hardware: Hardware | None) -> list[Phase]:
    """Lowers the step for each length of row: for simulated `hardware`, or for this machine's."""
    runs = filter(None, (curriculum.run, curriculum.long_stage_run))
    return [_simulate(curriculum, run, hardware) for run in runs]


def largest_phase(phases: Sequence[Phase]) -> Phase:
    return max(phases, key=lambda phase: sum(phase.step.memory))


def _simulate(curriculum: Curriculum, run: Run, hardware: Hardware | None) -> Phase:
    stages = curriculum.stages
    own = (
        s
        for s, end in zip(stages.stages, stages.ends, strict=True)
        if curriculum.run_at(end) is run
    )
    batch = curriculum.batch_of(next(iter(curriculum.tasks)), 0, np.arange(1), run)
    step = simulate(run, curriculum.heads, batch, hardware)
    return Phase(run, sum(map(Counter, own), Counter()), step)


def estimate(
    curriculum: Curriculum,
    phases: Sequence[Phase],
    hardware: Hardware,
    cluster: Topology | None,
    mfu: float,
) -> dict[str, Any]:
    """Returns the figures that `plan` prints."""
    largest = largest_phase(phases).step
    sent = [traffic(p.step.collectives, hardware.devices // hardware.slices) for p in phases]
    near, far = max(sent, key=sum)
    memory: dict[str, Any] = largest.memory._asdict()
    memory |= {"total": sum(largest.memory), "compiler": largest.compiled_memory}
    figures: dict[str, Any] = {
        "hosts": cluster.hosts if cluster else 1,
        "chips": hardware.devices,
        "mesh": dict(zip(mesh.AXES, mesh.mesh_shape(curriculum.run, hardware), strict=True)),
        "steps": curriculum.steps,
        "batch_size": curriculum.run.batch_size,
        "stages": list(curriculum.stages.stages),
        "passes": {task: curriculum.passes(task) for task in curriculum.tasks},
        "memory_bytes": memory,
        "network_bytes": {"near": near, "far": far},
        **dict.fromkeys(("fits", "host_cores", "step_seconds", "network_share", "hours")),
    }
    networks = [0.0] * len(phases)
    if cluster:
        chip = cluster.chip
        memory["usable"] = chip.memory_gb * 1e9 * _USABLE[chip.platform]
        figures["fits"] = memory["total"] <= memory["usable"]
        networks = [(near / chip.near_gbps + far / chip.far_gbps) / 1e9 for near, far in sent]
    if peak := hardware.peak_flops:
        total = waiting = cores = 0.0
        for phase, network in zip(phases, networks, strict=True):
            for task, steps in phase.steps.items():
                work = _time(curriculum, phase.run, task, cluster.hosts if cluster else 1)
                seconds = work.flops / (peak * mfu) + network
                # The loader has one thread, so a step takes no less than its batch does.
                total += steps * max(seconds, work.loading)
                waiting, cores = waiting + steps * network, max(cores, work.loading / seconds)
        figures |= {
            "host_cores": cores,
            "step_seconds": total / curriculum.steps,
            "network_share": waiting / total,
            "hours": total / 3600,
        }
    return figures


def _time(curriculum: Curriculum, run: Run, task: str, hosts: int) -> _Work:
    """Measures a task's FLOPs and loading time, by building some of the first host's batches."""
    rows = np.arange(max(1, run.batch_size // hosts))
    batch = curriculum.batch_of(task, 0, rows, run)  # This one also opens the shards.
    count = int(np.clip(_TOKENS_TO_TIME / batch.tokens.size, 2, 50))
    start = time.thread_time()
    for number in range(1, count + 1):
        curriculum.batch_of(task, number, rows, run)
    seconds = (time.thread_time() - start) / count
    counts = count_targets(curriculum.heads, batch)
    targets = {head: int(counts[f"heads.{head.name}"]) for head in curriculum.heads}
    flops = training_flops(run.encoder, batch.real.sum(), batch.attended, targets)
    return _Work(float(flops) * run.batch_size / len(rows), seconds)
