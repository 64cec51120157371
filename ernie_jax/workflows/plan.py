"""`plan`: what a run would need on a cluster, worked out without one."""

import time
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
    shape = mesh.mesh_shape(curriculum.run, hardware)

    terminal = Terminal(quiet)
    terminal.progress("Lowering the step", 0, 1)
    batch = curriculum.batch(1, np.arange(1))
    step = rehearse(curriculum.run, curriculum.heads, batch, hardware if cluster else None)
    hosts = cluster.hosts if cluster else 1
    figures = _figures(curriculum, step, hardware, cluster, mfu) | {"hosts": hosts}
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
    if figures["fits"] is not None:
        terminal.say(_verdict(figures, step, run.batch_size // (shape[0] * shape[1])))
    return figures


def _figures(
    curriculum: Curriculum,
    step: Rehearsal,
    hardware: Hardware,
    cluster: Topology | None,
    mfu: float,
) -> dict[str, Any]:
    steps = curriculum.stages.steps_until(curriculum.steps)
    work = {task: _time(curriculum, task, cluster.hosts if cluster else 1) for task in steps}
    near, far = traffic(step.collectives, hardware.devices // hardware.slices)
    memory: dict[str, Any] = step.memory._asdict()
    memory |= {"total": sum(step.memory), "compiler": step.compiled_memory}
    figures: dict[str, Any] = {
        "steps": curriculum.steps,
        "batch_size": curriculum.run.batch_size,
        "stages": list(curriculum.stages.stages),
        "passes": {task: curriculum.passes(task) for task in curriculum.tasks},
        "memory_bytes": memory,
        "network_bytes": {"near": near, "far": far},
        **dict.fromkeys(("fits", "host_cores", "step_seconds", "network_share", "hours")),
    }
    network = 0.0
    if cluster:
        chip = cluster.chip
        memory["usable"] = chip.memory_gb * 1e9 * _USABLE[chip.platform]
        figures["fits"] = memory["total"] <= memory["usable"]
        network = near / (chip.near_gbps * 1e9) + far / (chip.far_gbps * 1e9)
    if peak := hardware.peak_flops:
        seconds = {task: work[task].flops / (peak * mfu) + network for task in steps}
        # The loader has one thread, so a step takes no less than its batch does.
        total = sum(steps[task] * max(seconds[task], work[task].loading) for task in steps)
        figures |= {
            "host_cores": max(work[task].loading / seconds[task] for task in steps),
            "step_seconds": total / curriculum.steps,
            "network_share": network * curriculum.steps / total,
            "hours": total / 3600,
        }
    return figures


def _time(curriculum: Curriculum, task: str, hosts: int) -> _Work:
    """Builds some of the first host's batches."""
    run = curriculum.run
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
