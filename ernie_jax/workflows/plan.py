"""`plan`: what a run would need on a cluster, worked out without one."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ernie_jax.corpus.blend import Corpora
from ernie_jax.data.schema import UNSCORED
from ernie_jax.errors import UserError
from ernie_jax.topology import Topology
from ernie_jax.train import mesh
from ernie_jax.train.collectives import traffic
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.rehearsal import Rehearsal, rehearse
from ernie_jax.workflows import run_display, settings
from ernie_jax.workflows.curriculum import Curriculum
from ernie_jax.workflows.order import Order
from ernie_jax.workflows.request import Request
from ernie_jax.workflows.terminal import Terminal

LOCAL = "local"
_ROWS_A_CHIP = 16
_TOKENS_TO_TIME = 2e6
# JAX takes three quarters of a GPU's memory; a TPU's runtime keeps a little for itself.
_USABLE = {"gpu": 0.75, "tpu": 0.95}


class _Work(NamedTuple):
    """One step of a task."""

    flops: float
    loading: float  # Seconds of one core, for one host's rows.


class _Phase(NamedTuple):
    """The part of the run that has rows of one length."""

    run: Run
    steps: Counter[str]  # By task.
    step: Rehearsal


def plan(
    corpus: Corpora,
    topology: str,
    *,
    init: str | Path | None = None,
    add_tasks: Sequence[str] = (),
    mfu: float = 0.4,
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
    quiet: bool = False,
) -> dict[str, Any]:
    """Prints and returns what `pretrain` would need on `topology`, such as "v5e-256" or "local".

    The hours assume that arithmetic runs at the share `mfu` of the chips' rating.
    """
    if not 0 < mfu <= 1:
        raise UserError(f"--mfu must be above 0 and at most 1; got {mfu}.")
    cluster = None if topology == LOCAL else Topology.named(topology)
    hardware = Hardware.of(cluster) if cluster else Hardware.find()
    # The default batch would be refused here, so plan for one that the user can ask for.
    rows = _ROWS_A_CHIP * hardware.devices if Run.batch_size % hardware.devices else None
    defaults = {"Run.use_seqio": False} | ({"BATCH_SIZE": rows} if rows else {})
    request = Request.read(corpus, init, add_tasks, gin_files, gin_bindings)
    curriculum = Order.new(request, hardware, [defaults]).curriculum
    run = curriculum.run
    runs = list(filter(None, (run, curriculum.long)))
    shape, *_ = [mesh.mesh_shape(one, hardware) for one in runs]

    terminal = Terminal(quiet)
    terminal.progress("Lowering the step", 0, 1)
    phases = [_rehearse(curriculum, one, hardware if cluster else None) for one in runs]
    largest = max(phases, key=lambda phase: sum(phase.step.memory))
    hosts, step = cluster.hosts if cluster else 1, phases[0].step
    figures = _figures(curriculum, phases, largest.step, hardware, cluster, mfu) | {"hosts": hosts}
    figures |= {"mesh": dict(zip(mesh.AXES, shape, strict=True)), "chips": hardware.devices}

    terminal.say(f"Plan for {', '.join(str(c.folder) for c in curriculum.blend)} on {topology}")
    setup = run_display.Setup(hardware, hosts, shape, step.kernel, step.dtype, step.weights)
    run_display.describe(terminal, curriculum, setup)
    terminal.table([("stages and passes", "above", "computed"), *_rows(figures, mfu)])
    terminal.say()
    if run.batch_size == rows:
        terminal.say(
            f"Give pretrain --gin.BATCH_SIZE={rows}: its default does not fit these chips."
        )
    if curriculum.long:
        terminal.say(f"The memory is that of the rows of {largest.run.seq_len:,}, which need most.")
    if figures["fits"] is not None:
        own_rows = largest.run.batch_size // (shape[0] * shape[1])
        terminal.say(_verdict(figures, largest.step, own_rows))
    return figures


def _rehearse(curriculum: Curriculum, run: Run, hardware: Hardware | None) -> _Phase:
    stages = curriculum.stages
    own = (
        s
        for s, end in zip(stages.stages, stages.ends, strict=True)
        if curriculum.run_at(end) is run
    )
    batch = curriculum.batch_of(next(iter(curriculum.tasks)), 0, np.arange(1), run)
    step = rehearse(run, curriculum.heads, batch, hardware)
    return _Phase(run, sum(map(Counter, own), Counter()), step)


def _figures(
    curriculum: Curriculum,
    phases: Sequence[_Phase],
    largest: Rehearsal,
    hardware: Hardware,
    cluster: Topology | None,
    mfu: float,
) -> dict[str, Any]:
    sent = [traffic(p.step.collectives, hardware.devices // hardware.slices) for p in phases]
    near, far = max(sent, key=sum)
    memory: dict[str, Any] = largest.memory._asdict()
    memory |= {"total": sum(largest.memory), "compiler": largest.compiled_memory}
    figures: dict[str, Any] = {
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
    """Builds some of the first host's batches."""
    rows = np.arange(max(1, run.batch_size // hosts))
    batch = curriculum.batch_of(task, 0, rows, run)  # This one also opens the shards.
    count = int(np.clip(_TOKENS_TO_TIME / batch.tokens.size, 2, 50))
    start = time.thread_time()
    for number in range(1, count + 1):
        curriculum.batch_of(task, number, rows, run)
    seconds = (time.thread_time() - start) / count
    targets = {
        head: (batch.targets[head.name].labels != UNSCORED).sum() for head in curriculum.heads
    }
    flops = curriculum.flops(batch.real.sum(), batch.attended, targets)
    return _Work(float(flops) * run.batch_size / len(rows), seconds)


def _rows(figures: dict[str, Any], mfu: float) -> list[tuple[str, str, str]]:
    memory, network = figures["memory_bytes"], figures["network_bytes"]
    rows = [
        ("memory a chip: weights and optimizer", _size(memory["state"]), "computed"),
        ("memory a chip: gradients", _size(memory["gradients"]), "computed"),
        ("memory a chip: activations", _size(memory["activations"]), "estimated"),
        ("memory a chip: total", _size(memory["total"]), "estimated"),
    ]
    if memory["compiler"]:
        rows.append(("memory a chip: the compiler's total", _size(memory["compiler"]), "computed"))
    # Other meshes are partitioned by the CPU's compiler, which sends float32 and scatters nothing.
    how = "computed" if figures["mesh"]["data"] == figures["chips"] else "estimated; at most this"
    rows += [
        ("network a chip and step: within a slice or node", _size(network["near"]), how),
        ("network a chip and step: between them", _size(network["far"]), how),
    ]
    if figures["hours"] is None:
        return [*rows, ("host cores and hours", "unknown", "this device has no rating")]
    cores, share = figures["host_cores"], figures["network_share"]
    slow = "; the loader has one, so the chips will wait" if cores > 1 else ""
    return [
        *rows,
        ("host cores for input", f"{cores:.2f}", f"estimated from this machine's speed{slow}"),
        ("step", f"{figures['step_seconds'] * 1e3:,.1f} ms", f"estimated; {share:.0%} is network"),
        (
            "hours",
            f"{figures['hours']:,.{1 if figures['hours'] > 1 else 3}f}",
            f"estimated at --mfu {mfu}",
        ),
    ]


def _verdict(figures: dict[str, Any], step: Rehearsal, rows: int) -> str:
    usable, memory = figures["memory_bytes"]["usable"], step.memory
    if figures["fits"]:
        return f"It should fit: a chip has {_size(usable)} to use."
    room = usable - memory.state - 2 * memory.gradients
    whole = memory.activations * step.microbatches
    enough = (
        n for n in range(step.microbatches + 1, rows + 1) if rows % n == 0 and whole / n < room
    )
    cure = "--gin.Layout.remat=True, or --gin_file meshes/fsdp.gin"
    if microbatches := next(enough, None):
        cure = f"--gin.Layout.microbatches={microbatches}, for the same result"
    return f"It does not fit: a chip has {_size(usable)} to use. Try {cure}."


def _size(size: float) -> str:
    return f"{size / 1e9:,.2f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
