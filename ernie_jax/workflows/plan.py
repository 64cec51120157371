"""`plan`: what a run would need on a cluster, worked out without one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ernie_jax.corpus.store.blend import Corpora
from ernie_jax.errors import UserError
from ernie_jax.report import run_display
from ernie_jax.report.plan_display import show_costs
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.settings.arguments import PretrainArguments
from ernie_jax.settings.pretraining import ResolvedRun
from ernie_jax.train import mesh
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.planning import costs
from ernie_jax.train.planning.topology import Topology
from ernie_jax.workflows.opening import open_model

LOCAL = "local"
_ROWS_A_CHIP = 16


def plan(
    corpus: Corpora,
    topology: str,
    *,
    init: str | Path | None = None,
    add_tasks: Sequence[str] = (),
    mfu: float = 0.4,
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
    quiet: bool = False,
) -> dict[str, Any]:
    """Estimates what `pretrain` would need on a cluster, without using one.

    Args:
        corpus: A corpus or its folder, a list of them, or weights by corpus.
        topology: Such as "v5e-256", "h100-64" or "local".
        init: As for `pretrain`.
        add_tasks: As for `pretrain`.
        mfu: The share of the chips' rated speed to assume.
        gin_files: Gin files to load, ours or yours, as with `--gin_file`.
        gin_bindings: Settings by name, or gin statements, as with `--gin.NAME=VALUE`.
        quiet: Prints nothing.

    Returns:
        The printed figures: memory, network traffic, hours, and whether the run `fits`.
    """
    if not 0 < mfu <= 1:
        raise UserError(f"--mfu must be above 0 and at most 1; got {mfu}.")
    cluster = None if topology == LOCAL else Topology.named(topology)
    hardware = Hardware.of(cluster) if cluster else Hardware.find()
    # The default batch would be refused here, so plan for one that the user can ask for.
    rows = _ROWS_A_CHIP * hardware.devices if Run.batch_size % hardware.devices else None
    defaults = {"Run.use_seqio": False} | ({"BATCH_SIZE": rows} if rows else {})
    model = open_model(init) if init else None
    arguments = PretrainArguments.parse(corpus, model, add_tasks, gin_files, gin_bindings)
    curriculum = ResolvedRun.new(arguments, hardware, [defaults]).curriculum
    for run in filter(None, (curriculum.run, curriculum.long_stage_run)):
        mesh.mesh_shape(run, hardware)  # A mesh that does not fit is refused before the slow part.

    terminal = Terminal(quiet)
    terminal.progress("Lowering the step", 0, 1)
    phases = costs.simulate_phases(curriculum, hardware if cluster else None)
    figures = costs.estimate(curriculum, phases, hardware, cluster, mfu)
    step, largest = phases[0].step, costs.largest_phase(phases)
    terminal.say(f"Plan for {', '.join(str(c.folder) for c in curriculum.blend)} on {topology}")
    setup = hardware, figures["hosts"], figures["mesh"], step.kernel, step.dtype, step.weights
    run_display.describe(terminal, curriculum, run_display.Setup(*setup))
    show_costs(terminal, figures, largest, mfu)
    if curriculum.run.batch_size == rows:
        terminal.say(
            f"Give pretrain --gin.BATCH_SIZE={rows}: its default does not fit these chips."
        )
    if curriculum.long_stage_run:
        terminal.say(f"The memory is that of the rows of {largest.run.seq_len:,}, which need most.")
    return figures
