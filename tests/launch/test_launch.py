"""The launchers, with stand-ins for pretrain and for Google's tools. Slurm has its own file."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import kubernetes_validate
import pytest

from ernie_jax.launch.cloud import slice_shape
from ernie_jax.train.planning.topology import Topology
from tests import texts
from tests.texts import until

AWKWARD = ["two  words", "it's", '"q"', "$HOME", "$(id)", "`id`", "$$", "a\\b", "a\n#b", "中文", ""]
PRETRAIN = ["pretrain", "gs://b/corpus", "--out", "gs://b/run", "--gin.X='*; y'", *AWKWARD]
TPU = ["tpu-vm", "--topology=v5p-16", "--zone=z", "--image=us-docker.pkg.dev/p/r/i:1", "--pause=0"]
GKE = ["gke", "--image=i"]

# Follows PLAN, which has for each attempt an action for each process.
STAND_IN = """
import fcntl, json, os, signal, sys, time
home, rank = os.environ["PYTHONPATH"], int(os.environ.get("ERNIE_JAX_PROCESS_ID", 0))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
log = open(f"{home}/starts-{rank}", "a+")
try:
    fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError:
    sys.exit(2)  # As pretrain refuses a run that is in use.
log.seek(0)
action = json.loads(os.environ["PLAN"])[len(log.readlines())][rank]
env = {k: v for k, v in os.environ.items() if "JAX_" in k or k == "NOTE"}
print(json.dumps({"arguments": sys.argv[1:], "pid": os.getpid(), **env}), file=log, flush=True)
if action == "die":
    os.kill(os.getpid(), signal.SIGKILL)
if action == "hang":
    time.sleep(60)
if action == "train":
    signal.sigtimedwait([signal.SIGTERM], 60)
    time.sleep(0.5)
    open(f"{home}/saved-{rank}", "w")
if action == "preempt":
    tpu = json.load(open(f"{home}/tpu"))
    json.dump(tpu | {"state": "PREEMPTED"}, open(f"{home}/tpu", "w"))
sys.exit({"train": 143, "preempt": 255}.get(action, action))
"""

GCLOUD = """
import json, os, pathlib, subprocess, sys
home = pathlib.Path(sys.argv[0]).parent.parent
if sys.argv[1] == "auth":
    sys.exit()
verb, tpu = sys.argv[4], home / "tpu"
flags = dict(a.partition("=")[::2] for a in sys.argv[5:])
print(json.dumps([verb, flags]), file=open(home / "gcloud", "a"), flush=True)
if (home / f"fail-{verb}").exists():
    (home / f"fail-{verb}").unlink()
    sys.exit(1)
if verb == "list":
    print("ernie-jax-other", "PREEMPTED", "", sep="\\t")
    if tpu.exists():
        print("ernie-jax", *json.loads(tpu.read_text()).values(), sep="\\t")
elif verb == "create":
    labels = dict(label.split("=") for label in flags["--labels"].split(","))
    json.dump({"state": "READY", "owner": labels["ernie_jax"]}, open(tpu, "x"))
elif verb == "delete":
    tpu.unlink()
elif verb == "ssh":
    command = ["bash", "-c", flags["--command"]]
    workers = [subprocess.Popen(command, env=os.environ | {"WORKER": w}) for w in "01"]
    sys.exit(next(filter(None, [worker.wait() for worker in workers]), 0))
"""

DOCKER = """
import os, pathlib, signal, subprocess, sys, time
home, worker = pathlib.Path(sys.argv[0]).parent.parent, os.environ["WORKER"]
verb, pid, status = sys.argv[1], home / f"container-{worker}", home / f"status-{worker}"
def running():
    return pid.exists() and not (status.exists() and status.read_text())
if verb == "run":
    if pid.exists() or (home / "no-image").exists():
        sys.exit(125)
    image = next(i for i, a in enumerate(sys.argv) if i > 1 and not a.startswith("--"))
    env = dict(a[6:].split("=", 1) for a in sys.argv[:image] if a.startswith("--env="))
    pid.touch()
    if not os.fork():
        os.setsid()
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        command = [sys.executable, home / "ernie_jax.py", *sys.argv[image + 1 :]]
        child = subprocess.Popen(command, env=env | {"ERNIE_JAX_PROCESS_ID": worker})
        pid.write_text(str(child.pid))
        status.write_text(str(child.wait()))
elif verb == "top":
    sys.exit(not running())
elif verb == "rm" and not running():
    pid.unlink(True), status.unlink(True)
elif verb in ("stop", "wait"):
    if verb == "stop" and running():
        os.kill(int(pid.read_text()), signal.SIGTERM)
    while running():
        time.sleep(0.02)
    print(status.read_text())
"""


class Site:
    """A folder with the stand-ins. Its PATH has no real gcloud, docker or kubectl."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.bin = self.home / "bin"
        self.bin.mkdir(parents=True)
        self.env = {"PATH": str(self.bin)}
        (self.home / "ernie_jax.py").write_text(STAND_IN)
        self.link("bash", "awk", "sleep", "head")

    def link(self, *tools):
        for tool in tools:
            (self.bin / tool).symlink_to(shutil.which(tool))

    def install(self, **programs):
        for name, source in programs.items():
            (self.bin / name).write_text(f"#!{sys.executable} -S\n{source}")
            (self.bin / name).chmod(0o755)

    def arguments(self, flags, plan, command):
        env = [f"--env=PYTHONPATH={self.home}", f"--env=PLAN={json.dumps(plan)}"]
        return ["launch", *flags, *env, "--env=NOTE=a 'b' $(c)", "--", *command]

    def launch(self, *flags, plan=(), command=PRETRAIN):
        return texts.run(*self.arguments(flags, plan, command), env=self.env, cwd=self.folder)

    @contextmanager
    def training(self, *flags, plan):
        """The launcher's process, once both of its processes have started."""
        command = texts.command(*self.arguments(flags, plan, PRETRAIN))
        env = os.environ | self.env
        with subprocess.Popen(command, env=env, cwd=self.folder, process_group=0) as launcher:
            try:
                until(lambda: self.starts(0) and self.starts(1))
                yield launcher
            finally:
                launcher.terminate()

    def lines(self, name):
        path = self.home / name
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []

    def starts(self, rank=0):
        return self.lines(f"starts-{rank}")

    def saved(self):
        return len(list(self.home.glob("saved-*")))

    def assert_unchanged(self, attempts):
        """Both processes started so many times, with the arguments and variable as given."""
        for rank in (0, 1):
            seen = [(start["arguments"], start["NOTE"]) for start in self.starts(rank)]
            assert seen == [(PRETRAIN, "a 'b' $(c)")] * attempts


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def google(site):
    site.install(
        gcloud=GCLOUD, docker=DOCKER, sudo="import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"
    )
    return site


def changes(google):
    return [verb for verb, _ in google.lines("gcloud") if verb in ("create", "delete")]


def test_local_restarts_once_every_process_is_gone(site):
    result = site.launch("local", "--processes=2", plan=[["hang", "die"], [143, 143], [0, 0]])
    assert result.returncode == 0
    assert "status 137; restart 1 of 10" in result.stderr
    site.assert_unchanged(attempts=3)
    first, second = site.starts(0)[-1], site.starts(1)[-1]
    assert first["ERNIE_JAX_COORDINATOR"] == second["ERNIE_JAX_COORDINATOR"]
    assert first["ERNIE_JAX_COORDINATOR"].startswith("127.0.0.1:")
    assert (second["ERNIE_JAX_PROCESSES"], second["JAX_LOCAL_DEVICE_IDS"]) == ("2", "1")


@pytest.mark.parametrize("launcher", [["local", "--processes=2"], TPU], ids=["local", "tpu-vm"])
@pytest.mark.parametrize(("status", "attempts"), [(2, 1), (3, 1), (1, 2)])
def test_only_passing_failures_are_retried_and_not_for_ever(google, launcher, status, attempts):
    result = google.launch(*launcher, "--max-restarts=1", plan=[[status, status]] * 3)
    assert (result.returncode, len(google.starts())) == (status, attempts)
    assert not (google.home / "tpu").exists()


@pytest.mark.parametrize("launcher", [["local", "--processes=2"], TPU], ids=["local", "tpu-vm"])
@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_a_stopped_launcher_saves_and_does_not_restart(google, launcher, send, number):
    with google.training(*launcher, plan=[["train", "train"], [0, 0]]) as process:
        send(process.pid, number)
        assert process.wait(30) == 143
    assert (google.saved(), len(google.starts())) == (2, 1)
    assert not (google.home / "tpu").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux ties a process to its parent.")
def test_a_killed_local_launcher_does_not_block_the_next(site):
    plan = [["hang", "hang"], [0, 0]]
    with site.training("local", "--processes=2", plan=plan) as process:
        process.kill()
    assert site.launch("local", "--processes=2", plan=plan).returncode == 0


@pytest.mark.parametrize("launcher", [["local", "--processes=2"], TPU], ids=["local", "tpu-vm"])
def test_a_dry_run_does_nothing_and_prints_what_works(google, launcher):
    script = google.launch(*launcher, "--dry-run", plan=[[0, 0]]).stdout
    assert not google.starts() and not google.lines("gcloud")
    subprocess.run(["bash", "-c", script], env=google.env, cwd=google.folder, check=True)
    google.assert_unchanged(attempts=1)


def test_a_preempted_tpu_is_made_again_and_deleted_at_the_end(google):
    flags = ["--spot", "--project=p", "--create=labels=team=nlp", "--create=internal-ips"]
    result = google.launch(*TPU, *flags, plan=[["preempt", 1], [1, 1], [0, 0]])
    assert result.returncode == 0, result.stderr
    google.assert_unchanged(attempts=3)
    assert google.starts()[0]["ERNIE_JAX_COORDINATOR"] == "auto"
    assert changes(google) == ["create", "delete", "create", "delete"]
    create = dict(google.lines("gcloud"))["create"]
    assert create.pop("--labels").startswith("team=nlp,")
    assert create == dict.fromkeys(["ernie-jax", "--spot", "--internal-ips", "--quiet"], "") | {
        "--accelerator-type": "v5p-16",
        "--version": "v2-alpha-tpuv5",
        "--zone": "z",
        "--project": "p",
    }


@pytest.mark.parametrize(("fault", "status"), [("none", 0), ("no-image", 2), ("fail-list", 2)])
def test_a_users_tpu_is_never_deleted(google, fault, status):
    (google.home / "tpu").write_text(json.dumps({"state": "READY", "owner": ""}))
    (google.home / fault).touch()
    result = google.launch(*TPU, plan=[[0, 0]])
    assert (result.returncode, changes(google)) == (status, [])
    assert "ernie-jax is left READY" in result.stderr


def test_another_runs_tpu_is_left_to_it(google):
    (google.home / "tpu").write_text(json.dumps({"state": "READY", "owner": "ernie-jax-other"}))
    result = google.launch(*TPU)
    assert (result.returncode, changes(google)) == (2, []) and "--name" in result.stderr
    assert {verb for verb, _ in google.lines("gcloud")} == {"list"}


@pytest.mark.parametrize(("flags", "made"), [([], ["create", "delete"]), (["--keep"], ["create"])])
def test_a_missing_image_is_not_retried_or_billed_unasked(google, flags, made):
    (google.home / "no-image").touch()
    assert (google.launch(*TPU, *flags).returncode, changes(google)) == (2, made)


def test_a_repeated_tpu_command_joins_its_run(google):
    plan = [["train", "train"], [0, 0]]
    with google.training(*TPU, plan=plan) as first:
        os.killpg(first.pid, signal.SIGKILL)
    calls = len(google.lines("gcloud"))
    with google.training(*TPU, plan=plan) as second:
        until(lambda: any("logs" in str(call) for call in google.lines("gcloud")[calls + 1 :]))
        assert len(google.starts()) == 1
        os.kill(google.starts(0)[0]["pid"], signal.SIGTERM)
        os.kill(google.starts(1)[0]["pid"], signal.SIGTERM)
        assert second.wait(30) == 0
    assert changes(google) == ["create", "delete"]


@pytest.mark.parametrize(
    ("flags", "jobs", "pods", "limits", "labels"),
    [
        ("--topology=v5e-256", 1, 64, {"google.com/tpu": "4"}, "tpu-v5-lite-podslice 16x16"),
        ("--topology=4xv5p-256 --spot", 4, 32, {"google.com/tpu": "4"}, "tpu-v5p-slice 4x4x8 true"),
        ("--topology=v6e-8", 1, 1, {"google.com/tpu": "8"}, "tpu-v6e-slice 2x4"),
        ("--topology=v6e-8 --processes=2", 1, 2, {"google.com/tpu": "4"}, "tpu-v6e-slice 2x4"),
        ("--topology=h100-64", 1, 8, {"nvidia.com/gpu": "8"}, "nvidia-h100-80gb"),
    ],
)
def test_the_jobset_asks_for_the_topology(site, flags, jobs, pods, limits, labels):
    extras = ["--service-account=trainer", "--volume=data=/data", "--dry-run"]
    jobset = json.loads(site.launch(*GKE, *flags.split(), *extras).stdout)
    (group,) = jobset["spec"]["replicatedJobs"]
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"}, **group["template"]}
    kubernetes_validate.validate(job, "1.33", strict=True)
    pod = job["spec"]["template"]["spec"]
    assert (group["replicas"], job["spec"]["completions"]) == (jobs, pods)
    assert pod["containers"][0]["resources"]["limits"] == limits
    assert list(pod["nodeSelector"].values()) == labels.split()


def test_kubectl_gets_the_jobset_that_was_shown(site):
    flags = [*GKE, "--topology=h100-16", "--name=bert", "--context=c", "--max-restarts=4"]
    shown = site.launch(*flags, "--dry-run").stdout
    site.install(kubectl="import sys; print(*sys.argv[1:]); print(sys.stdin.read(), end='')")
    assert site.launch(*flags).stdout == "create --filename=- --context=c\n" + shown

    spec = json.loads(shown)["spec"]
    job = spec["replicatedJobs"][0]["template"]["spec"]
    (container,) = job["template"]["spec"]["containers"]

    def expand(text):
        return re.sub(r"\$(\$|\(\w+\))", lambda m: "$" if m[1] == "$" else "expanded", text)

    env = {entry["name"]: expand(entry.get("value", "")) for entry in container["env"]}
    assert (list(map(expand, container["args"])), env["NOTE"]) == (PRETRAIN, "a 'b' $(c)")
    assert env["ERNIE_JAX_COORDINATOR"].startswith("bert-hosts-0-0.bert:")
    assert env["ERNIE_JAX_PROCESSES"] == "2"
    assert job["podFailurePolicy"]["rules"][0]["onExitCodes"]["values"] == [2, 3]
    assert spec["failurePolicy"]["maxRestarts"] == 4


def test_slices_have_googles_shapes():
    shapes = {"v4-8": "2x2x1", "v5p-64": "2x4x4", "v5p-2048": "8x8x16", "v5p-12288": "16x16x24"}
    assert {name: slice_shape(Topology.named(name)) for name in shapes} == shapes


@pytest.mark.parametrize(
    ("flags", "command", "said"),
    [
        (["local"], [], "-- pretrain"),
        (["local"], ["pretrain", "corpus"], "--out"),
        (["local", "--processes=0"], PRETRAIN, "--processes must be at least 1"),
        (["local", "--env=A B=1"], PRETRAIN, "'A B'"),
        (["slurm"], PRETRAIN, "sbatch is not on the PATH"),
        (["slurm", "--nodes=2", "--processes=3"], PRETRAIN, "multiple of --nodes"),
        (["slurm", "--sbatch=time=1\nid"], PRETRAIN, "one long option"),
        (TPU, PRETRAIN, "gcloud is not on the PATH"),
        ([*TPU, "--topology=2xv5e-16"], PRETRAIN, "use launch gke"),
        ([*TPU, "--topology=v5e-1024"], PRETRAIN, "launch gke"),
        ([*TPU, "--processes=8"], PRETRAIN, "--processes must be 2"),
        (TPU, ["pretrain", "gs://b/c", "--out=/tmp/run"], "would be lost"),
        (TPU, ["pretrain", "home:2", "--out=gs://b/r"], "cannot see home"),
        (TPU, ["pretrain", "/usr", "--out=gs://b/r"], "cannot see /usr"),
        ([*GKE, "--topology=v4-8"], PRETRAIN, "kubectl is not on the PATH"),
        ([*GKE, "--topology=v4-8", "--name=My_Run"], PRETRAIN, "'My_Run'"),
        ([*GKE, "--topology=2xv4-8"], PRETRAIN, "two hosts or more"),
    ],
)
def test_what_cannot_work_is_refused_in_a_line(site, flags, command, said):
    result = site.launch(*flags, command=command)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert said in result.stderr
