"""The Slurm launcher on a real one-node Slurm, which listens on loopback only."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.launch.test_launch import Site
from tests.texts import until

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
# A requeued job waits for its credential to expire.
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=16
PartitionName=main Nodes=ALL Default=YES
"""


@contextmanager
def cluster():
    """Runs the daemons, and gives the environment in which Slurm's commands find them."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    if not shutil.which("slurmctld", path=path) or os.geteuid():
        pytest.skip("Needs root, and Debian's slurm-wlm.")
    host = socket.gethostname()
    # Slurm binds to the address of this name.
    if not any(
        line.startswith("127.") and host in line.split()
        for line in Path("/etc/hosts").read_text().splitlines()
    ):
        pytest.skip("The host name is not a loopback address.")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            ports = [a.getsockname()[1], b.getsockname()[1]]
        config = CONFIG.format(host=host.split(".")[0], ports=ports, folder=folder)
        (folder / "slurm.conf").write_text(config)
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(128))
        env = {"PATH": path, "SLURM_CONF": str(folder / "slurm.conf")}

        def start(*command):
            daemon = stack.enter_context(subprocess.Popen(command, env=env, cwd=folder))
            stack.callback(daemon.terminate)

        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        until((folder / "munge").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        until(lambda: ask(env, "sinfo", "--noheader", "--format=%T") == "idle")
        try:
            yield env
        finally:
            ask(env, "scancel", "--partition=main")
            until(lambda: not ask(env, "squeue", "--noheader"))


def ask(env, *command):
    return subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip()


class Submitted(Site):
    def __init__(self, folder, env, plan, *flags):
        super().__init__(folder)
        self.env = env
        result = self.launch("slurm", "--processes=2", "--name=it's a run", *flags, plan=plan)
        assert result.returncode == 0, result.stderr
        self.id = result.stdout.split()[-1]

    def field(self, name):
        return ask(self.env, "squeue", "-h", "--states=all", "-j", self.id, "-O", f"{name}:80")

    def outcome(self):
        until(lambda: self.field("State") in ("COMPLETED", "FAILED", "CANCELLED"), 120)
        return self.field("State"), len(self.starts())

    def log(self):
        return (self.folder / f"slurm-{self.id}.out").read_text()


@pytest.fixture(scope="module")
def slurm():
    with cluster() as env:
        yield env


@pytest.fixture(scope="module")
def jobs(slurm, tmp_path_factory):
    """Submitted together, since a requeue takes seconds."""
    train = [["train", "train"], [0, 0]]
    cases = {
        "killed": ([[1, "die"], [0, 0]], "--nodes=1", "--sbatch=comment=a $b"),
        "mistaken": ([[2, 2], [0, 0]],),
        "failing": ([[1, 1]] * 3, "--max-restarts=1"),
        "cancelled": (train,),
        "preempted": (train, "--max-restarts=0"),
    }
    jobs = {n: Submitted(tmp_path_factory.mktemp(n), slurm, *case) for n, case in cases.items()}
    for name, command in ("cancelled", ["scancel"]), ("preempted", ["scontrol", "requeue"]):
        until(lambda job=jobs[name]: job.starts(0) and job.starts(1))
        ask(slurm, *command, jobs[name].id)
    return jobs


def test_a_job_is_requeued_after_a_task_is_killed(jobs):
    job = jobs["killed"]
    assert job.outcome() == ("COMPLETED", 2)
    job.assert_unchanged(attempts=2)
    assert "restart 1 of 10" in job.log()
    assert (job.field("Name"), job.field("Comment")) == ("it's a run", "a $b")
    first, second = job.starts(0)[-1], job.starts(1)[-1]
    assert first["ERNIE_JAX_COORDINATOR"] == second["ERNIE_JAX_COORDINATOR"]
    assert second["ERNIE_JAX_PROCESSES"] == "2"


def test_a_mistake_is_not_requeued(jobs):
    assert jobs["mistaken"].outcome() == ("FAILED", 1)


def test_restarts_are_bounded(jobs):
    assert jobs["failing"].outcome() == ("FAILED", 2)
    assert "no restarts are left" in jobs["failing"].log()


def test_a_cancelled_job_saves_and_stays_cancelled(jobs):
    assert jobs["cancelled"].outcome() == ("CANCELLED", 1)
    assert jobs["cancelled"].saved() == 2


def test_slurms_own_requeue_saves_and_counts(jobs):
    assert jobs["preempted"].outcome() == ("FAILED", 1)
    assert jobs["preempted"].saved() == 2
    assert "no restarts are left" in jobs["preempted"].log()


def test_a_refusal_by_slurm_is_one_line(slurm, tmp_path):
    site = Site(tmp_path)
    site.env = slurm
    result = site.launch("slurm", "--sbatch=partition=none")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "invalid partition" in result.stderr
