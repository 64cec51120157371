"""One run on several real processes, and what it survives."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.train.storage.run_folder import RunFolder
from tests import processes, texts
from tests.data.test_stream import planned
from tests.texts import BRIEF, until

FLAGS = [f"--gin.{name}={value!r}" for name, value in BRIEF.items()]


class Job:
    def __init__(self, corpus, out, scratch, *flags, hosts=1, fault="- - 0", last_flags=()):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.logs, self.processes = Path(tempfile.mkdtemp(dir=scratch)), []
        for host in range(hosts):
            env = {"PROCESSES": hosts, "PROCESS_ID": host, "HOST_TIMEOUT": 10}
            env |= {"COORDINATOR": address} if hosts > 1 else {}
            line = [self.logs / f"{host}.rows", fault, "pretrain", corpus, "--out", out, *FLAGS]
            line += [*flags, *(last_flags if host == hosts - 1 else ())]
            with (self.logs / f"{host}.log").open("w") as log:
                process = processes.Process(
                    [sys.executable, "-m", "tests.host", *line],
                    log,
                    log,
                    env=os.environ | {f"ERNIE_JAX_{name}": str(v) for name, v in env.items()},
                    cwd=Path(__file__).parents[2],
                )
            self.processes.append(process)

    def statuses(self):
        """A host that hangs fails the test."""
        try:
            return [process.wait(240) for process in self.processes]
        finally:
            for process in self.processes:
                process.kill()

    def said(self, host="*"):
        return "".join(path.read_text() for path in sorted(self.logs.glob(f"{host}.log")))

    def built(self, host):
        return map(json.loads, (self.logs / f"{host}.rows").read_text().splitlines())


def lines_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def assert_same_course(lines, reference):
    expected = lines_of(reference)
    for key in ("step", "task", "tokens"):
        assert [line[key] for line in lines] == [line[key] for line in expected]
    for read in (
        lambda lines: [line["loss"] for line in lines],
        lambda lines: [score["loss"] for score in lines[-1]["eval"].values()],
    ):
        np.testing.assert_allclose(read(lines), read(expected), rtol=1e-4)


def test_a_run_goes_on_through_faults_and_changes_of_hosts(corpus, reference, tmp_path):
    run, whole = RunFolder(tmp_path / "run"), planned(corpus, BRIEF)

    def attempt(hosts, fault, *flags):
        job = Job(corpus.folder, run.path, tmp_path, *flags, hosts=hosts, fault=fault)
        statuses = job.statuses()
        for host, own in enumerate(np.split(np.arange(8), hosts)):
            for step, rows, tokens in job.built(host):
                assert rows == own.tolist() and tokens == whole.batch(step).tokens[own].tolist()
            assert step > 10 and ("Pre-training on" in job.said(host)) == (host == 0)
        return statuses, job.said()

    statuses, said = attempt(4, "2 SIGTERM 13", "--gin.Layout.fsdp=2")
    stop = run.steps()[-1]
    assert statuses == [143] * 4 and f"saved step {stop}." in said, said
    assert 13 < stop == len(lines_of(run.path)) < 30

    statuses, said = attempt(2, "1 SIGKILL-in-save 30")
    assert f"Resuming after step {stop}." in said
    assert statuses[0] not in (0, 2, 3) and statuses[1] == -signal.SIGKILL, said
    assert run.steps()[-1] < 30

    statuses, said = attempt(2, "0 SIGKILL 45")
    assert statuses[0] == -signal.SIGKILL and statuses[1] not in (0, 2, 3), said

    statuses, said = attempt(2, "- - 0")
    assert statuses == [0, 0], said
    assert_same_course(lines_of(run.path), reference)
    assert sorted(path.name for path in run.checkpoints.iterdir()) == ["40", "50", "60"]


def test_a_shard_that_is_missing_ends_every_host_with_its_name(corpus, tmp_path):
    shutil.copytree(corpus.folder, tmp_path / "corpus")
    # At the first step, only the second host reads this one.
    plan = planned(corpus, BRIEF)
    stream = next(iter(plan._mixtures[plan.stages.at(1).task]._shares))
    last = stream._order(0)[0][stream._locate(np.arange(8))[:, 1].max()]
    (missing := tmp_path / "corpus" / stream._shards[last].file).unlink()
    job = Job(tmp_path / "corpus", tmp_path / "run", tmp_path, hosts=2)
    assert job.statuses() == [2, 2], job.said()
    assert all(f"The shard {missing} is missing" in job.said(host) for host in (0, 1))
    assert "Traceback" not in job.said()


def test_hosts_with_other_settings_are_refused(corpus, tmp_path):
    job = Job(corpus.folder, tmp_path / "run", tmp_path, hosts=2, last_flags=["--gin.EVAL_EVERY=7"])
    assert job.statuses() == [2, 2] and "another eval_every" in job.said(0), job.said()


def test_hosts_with_copies_of_the_run_are_refused(corpus, reference, tmp_path):
    first, second = (shutil.copytree(reference, tmp_path / name) for name in "ab")
    job = Job(corpus.folder, first, tmp_path, hosts=2, last_flags=["--out", second])
    assert job.statuses() == [2, 2] and "all hosts share" in job.said(0), job.said()


def test_a_second_job_is_refused_and_sigterm_saves(corpus, tmp_path):
    run = RunFolder(tmp_path / "run")
    job = Job(corpus.folder, run.path, tmp_path, fault="0 SIGSTOP 14")
    until(lambda: psutil.Process(job.processes[0].pid).status() == psutil.STATUS_STOPPED, 240)
    with pytest.raises(UserError, match="being written by another command"):
        ernie_jax.pretrain(corpus, run.path, gin_bindings=BRIEF)
    job.processes[0].terminate()
    job.processes[0].send_signal(signal.SIGCONT)
    assert job.statuses() == [143], job.said()
    assert run.steps() == [10, len(lines_of(run.path))] and run.steps()[1] < 20


def flip_a_byte(checkpoint):
    largest = max((checkpoint / "optimizer").rglob("d/*"), key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)


@pytest.mark.parametrize("damage", [flip_a_byte, lambda path: shutil.rmtree(path / "parameters")])
@pytest.mark.mesh
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    corpus, reference, tmp_path, capsys, damage
):
    shutil.copytree(reference, tmp_path, dirs_exist_ok=True)
    damage(tmp_path / "checkpoints" / "60")
    ernie_jax.pretrain(corpus, tmp_path, gin_bindings=BRIEF)
    said = capsys.readouterr().out
    assert "step 60 is damaged" in said and "Falling back to step 50" in said
    assert [m["loss"] for m in lines_of(tmp_path)] == [m["loss"] for m in lines_of(reference)]
    assert len(list(tmp_path.glob("checkpoints/60-damaged-*"))) == 1


def test_with_no_sound_checkpoint_nothing_is_touched(corpus, reference, tmp_path):
    run = shutil.copytree(reference, tmp_path / "run")
    for path in run.glob("checkpoints/*/checksums/metadata"):
        path.write_text('{"parameters": 1, "optimizer": 1}')
    with pytest.raises(UserError, match="No checkpoint .* can be read"):
        ernie_jax.pretrain(corpus, run, gin_bindings=BRIEF)
    with pytest.raises(UserError, match="60 is damaged"):
        ernie_jax.export(run, tmp_path / "model")
    assert RunFolder(run).steps() == [40, 50, 60] and lines_of(run) == lines_of(reference)


def test_a_full_disk_is_named_and_loses_no_checkpoint(corpus, reference, tmp_path):
    def in_namespace(script, *arguments):
        line = ["unshare", "-rm", "sh", "-c", script, "-", *map(str, arguments)]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=240)

    (tmp_path / "disk").mkdir()
    size = sum(path.stat().st_size for path in (reference / "checkpoints" / "60").rglob("*"))
    mount = f"mount -t tmpfs -o size={2 * size} small disk"
    if not shutil.which("unshare") or in_namespace(mount).returncode:
        pytest.skip("This machine cannot mount a small disk.")
    command = texts.command("pretrain", corpus.folder, "--out", "disk/run", *FLAGS)
    result = in_namespace(f'{mount}; "$@"; status=$?; cp -r disk/run .; exit $status', *command)
    assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
    assert "disk/run" in result.stderr and "No space left" in result.stderr.splitlines()[-1]
    assert RunFolder(tmp_path / "run").steps() and len(lines_of(tmp_path / "run")) < 60
    ernie_jax.pretrain(corpus, tmp_path / "run", gin_bindings=BRIEF)
    assert_same_course(lines_of(tmp_path / "run"), reference)


@pytest.mark.mesh
def test_the_profiler_traces_the_steps_asked_for(reference):
    from jax.profiler import ProfileData

    (trace,) = reference.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    lines = [line for plane in ProfileData.from_file(str(trace)).planes for line in plane.lines]
    runs = [e for line in lines for e in line.events if e.name.endswith("Execute (jit_step)")]
    assert len(runs) == 2 * (1 + jax.device_count())  # Once in all, and once for each device.
