"""The flags of `ernie-jax launch`. The work is in `ernie_jax.launch`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from ernie_jax.launch.job import Job

app = typer.Typer(
    help="Start a pretrain command, and restart it after preemption.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

NAME, MAX_RESTARTS, GRACE = "ernie-jax", 10, 120

Command = Annotated[list[str] | None, Argument(metavar="-- pretrain ...", show_default=False)]
Processes = Annotated[int | None, Option(help="The total number of processes.")]
MaxRestarts = Annotated[int, Option(help="Restart at most this many times.")]
Grace = Annotated[int, Option(help="Seconds in which to save after SIGTERM.")]
Env = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="A variable for pretrain.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print what would be submitted, and stop.")]
Name = Annotated[str, Option(help="What to call the job or TPU.")]
TopologyName = Annotated[str, Option(help="The hardware, as in v5e-256.")]
Image = Annotated[str, Option(help="A container image that has ernie-jax.")]
Spot = Annotated[bool, Option("--spot", help="Use preemptible machines.")]


@app.command()
def local(
    command: Command = None,
    processes: Processes = None,
    max_restarts: MaxRestarts = MAX_RESTARTS,
    grace: Grace = GRACE,
    env: Env = None,
    dry_run: DryRun = False,
) -> None:
    """Run on this machine."""
    from ernie_jax.launch.local import describe, run

    job = _job(command, processes, max_restarts, grace, env)
    _print_if_dry_run(dry_run, describe(job))
    raise typer.Exit(int(run(job)))


@app.command()
def slurm(
    command: Command = None,
    nodes: Annotated[int | None, Option(help="By default each runs one process.")] = None,
    sbatch: Annotated[
        list[str] | None, Option(metavar="NAME[=VALUE]", help="An sbatch option, as time=4:00:00.")
    ] = None,
    name: Name = NAME,
    processes: Processes = None,
    max_restarts: MaxRestarts = MAX_RESTARTS,
    grace: Grace = GRACE,
    env: Env = None,
    dry_run: DryRun = False,
) -> None:
    """Submit a Slurm job."""
    from ernie_jax.launch.job import submit
    from ernie_jax.launch.slurm import script

    job = _job(command, processes, max_restarts, grace, env)
    text = script(job, name=name, nodes=nodes, options=sbatch or ())
    _print_if_dry_run(dry_run, text)
    submit(["sbatch"], text)


@app.command()
def tpu_vm(
    topology: TopologyName,
    image: Image,
    zone: Annotated[str, Option(help="The TPU's zone.")],
    command: Command = None,
    project: Annotated[str | None, Option(help="By default gcloud's.")] = None,
    name: Name = NAME,
    spot: Spot = False,
    create: Annotated[
        list[str] | None,
        Option(metavar="NAME[=VALUE]", help="An option for creating the TPU, as network=ml."),
    ] = None,
    keep: Annotated[bool, Option("--keep", help="Do not delete the TPU at the end.")] = False,
    pause: Annotated[int, Option(help="Seconds between attempts.")] = 120,
    processes: Processes = None,
    max_restarts: MaxRestarts = MAX_RESTARTS,
    grace: Grace = GRACE,
    env: Env = None,
    dry_run: DryRun = False,
) -> None:
    """Run on a Cloud TPU slice, and watch it from here."""
    from ernie_jax.launch.job import require_tool
    from ernie_jax.launch.tpu_vm import script
    from ernie_jax.train.planning.topology import Topology

    text = script(
        _job(command, processes, max_restarts, grace, env),
        Topology.named(topology),
        name=name,
        image=image,
        zone=zone,
        project=project,
        spot=spot,
        keep=keep,
        pause=pause,
        options=create or (),
    )
    _print_if_dry_run(dry_run, text)
    require_tool("gcloud")
    # Replace this process, so that signals reach the script's traps.
    os.execvp("bash", ["bash", "-c", text])


@app.command()
def gke(
    topology: TopologyName,
    image: Image,
    command: Command = None,
    name: Name = NAME,
    spot: Spot = False,
    context: Annotated[str | None, Option(help="The cluster; by default kubectl's.")] = None,
    namespace: Annotated[str | None, Option(help="By default the context's.")] = None,
    service_account: Annotated[str | None, Option(help="The pods' Kubernetes account.")] = None,
    node_selector: Annotated[
        list[str] | None, Option(metavar="LABEL=VALUE", help="Add or replace a node label.")
    ] = None,
    volume: Annotated[
        list[str] | None, Option(metavar="CLAIM=PATH", help="Mount a shared volume claim.")
    ] = None,
    processes: Processes = None,
    max_restarts: MaxRestarts = MAX_RESTARTS,
    grace: Grace = GRACE,
    env: Env = None,
    dry_run: DryRun = False,
) -> None:
    """Submit a JobSet to Google Kubernetes Engine."""
    from ernie_jax.launch.gke import manifest
    from ernie_jax.launch.job import pairs, submit
    from ernie_jax.train.planning.topology import Topology

    text = manifest(
        _job(command, processes, max_restarts, grace, env),
        Topology.named(topology),
        name=name,
        image=image,
        namespace=namespace,
        service_account=service_account,
        spot=spot,
        node_selector=pairs("--node-selector", node_selector),
        volumes=pairs("--volume", volume),
    )
    _print_if_dry_run(dry_run, text)
    # Unlike apply, create leaves alone a JobSet that has the same name.
    submit(
        ["kubectl", "create", "--filename=-", *([f"--context={context}"] if context else [])], text
    )


def _job(command: Command, processes: Processes, max_restarts: int, grace: int, env: Env) -> "Job":
    from ernie_jax.launch.job import Job, pairs

    return Job(command or (), processes, max_restarts, grace, pairs("--env", env))


def _print_if_dry_run(dry_run: bool, text: str) -> None:
    if dry_run:
        print(text, end="")
        raise typer.Exit
