"""What `plan` prints."""

from typing import TYPE_CHECKING, Any

from ernie_jax.report.terminal import Terminal

if TYPE_CHECKING:
    from ernie_jax.train.planning.costs import Phase
    from ernie_jax.train.planning.simulation import SimulatedStep


def show_costs(terminal: Terminal, figures: dict[str, Any], largest: "Phase", mfu: float) -> None:
    """Prints the estimates. `largest` is the phase of the run that needs the most memory."""
    terminal.table([("stages and passes", "above", "computed"), *_rows(figures, mfu)])
    terminal.say()
    if figures["fits"] is not None:
        rows = largest.run.batch_size // (figures["mesh"]["data"] * figures["mesh"]["fsdp"])
        terminal.say(_verdict(figures, largest.step, rows))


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


def _verdict(figures: dict[str, Any], step: "SimulatedStep", rows: int) -> str:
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
