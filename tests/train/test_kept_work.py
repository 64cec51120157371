"""No work is lost to Ctrl-C, slow steps, odd paths, an edited config or a full disk."""

import errno
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.cli.main import main
from ernie_jax.report.progress import PretrainingProgress
from ernie_jax.train.checkpointer import open_checkpointer
from ernie_jax.train.config import Run
from ernie_jax.train.storage import config_record, save_timer
from ernie_jax.train.storage.run_folder import RunFolder
from tests import texts

RELEASED = Path(__file__).parents[1] / "released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
BINDINGS = EXPECTED["bindings"] | {"Layout.fsdp": 4, "Layout.tensor": 2}
ITEMS = {"parameters": {"w": np.ones(2, np.float32)}}

# Steps that only take time. The second host's clock never runs out, and its steps are faster.
HOST = """
import sys, time
from pathlib import Path
import jax, numpy as np
from ernie_jax.train import hosts
from ernie_jax.train.storage import save_timer
from ernie_jax.train.config import Run
from ernie_jax.train.checkpointer import open_checkpointer
from ernie_jax.train.storage.run_folder import RunFolder

out, address, host = sys.argv[1], sys.argv[2], int(sys.argv[3])
hosts.join(address, 2, host, 60)
save_timer.SECONDS_BETWEEN_SAVES, save_timer._SECONDS_BETWEEN_LOOKS = (0.5, 1e9)[host], 0.1
whole = jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.P())
items = {"parameters": {"w": jax.make_array_from_process_local_data(whole, np.ones(2, "f"))}}
run = Run(checkpoint_every=10**6)
opening = open_checkpointer(RunFolder(Path(out)), run, lambda _: items, print)
with hosts.failing_together(), opening as found:
    checkpointer = found[0]
    for step in range(1, 10**5):
        time.sleep(0.02 / (1 + host))
        if needed := checkpointer.decide(step):
            print("saving", step, flush=True)
        checkpointer.record({"step": step}, needed and items, False)
"""
STUCK = """
import hashlib
from ernie_jax.cli import main

def app(*_):
    print("stuck", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

main.app = app
main.main(["pretrain"])
"""


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def begun(tmp_path):
    """A released run, at step 8 of 24."""
    return Path(shutil.copytree(RELEASED / "run", tmp_path / "proj [v2]" / "run"))


def resume(run, *gin_files):
    how = {"gin_bindings": {} if gin_files else BINDINGS, "gin_files": gin_files}
    return ernie_jax.pretrain(RELEASED / "corpus", run, quiet=True, **how)


@pytest.mark.mesh
def test_ctrl_c_saves_and_says_how_to_go_on(begun, monkeypatch, capfd):
    def press(_, event):
        if event.step == 10:
            signal.raise_signal(signal.SIGINT)

    flags = [f"--gin.{name}={value!r}" for name, value in BINDINGS.items()]
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as end:
        patch.setattr(PretrainingProgress, "on_step", press)
        main(["pretrain", str(RELEASED / "corpus"), "--out", str(begun), *flags])
    step = RunFolder(begun).steps()[-1]
    assert end.value.code == 130 and 10 <= step <= 12
    assert f"saved step {step}. The same command resumes {begun}." in capfd.readouterr().err
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

    resume(begun)
    lines = map(json.loads, (begun / "metrics.jsonl").read_text().splitlines())
    np.testing.assert_allclose([line["loss"] for line in lines], EXPECTED["run"]["losses"], 1e-4)


def test_a_second_ctrl_c_in_python_does_not_wait_for_the_step(tmp_path):
    with open_checkpointer(RunFolder(tmp_path), Run(), lambda _: ITEMS, print):
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.1)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_a_second_ctrl_c_ends_a_command_that_is_stuck_in_native_code():
    process = subprocess.Popen([sys.executable, "-c", STUCK], stdout=subprocess.PIPE)
    try:
        assert process.stdout.readline() == b"stuck\n"
        for _ in range(2):
            time.sleep(0.5)
            assert process.poll() is None
            process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130
    finally:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("seconds", [0.05, 3, 50])
def test_checkpoints_come_by_the_clock_and_push_out_no_others(tmp_path, monkeypatch, seconds):
    now, saved, folder = 0, [0], RunFolder(tmp_path)
    monkeypatch.setattr(save_timer, "time", SimpleNamespace(monotonic=lambda: now))
    every = int(2000 / seconds)
    with open_checkpointer(folder, Run(checkpoint_every=every), lambda _: ITEMS, print) as (
        checkpointer,
        _,
        _,
    ):
        checkpointer.log = None
        for step in range(1, 2 * every):
            now += seconds
            if needed := checkpointer.decide(step):
                saved.append(step)
            checkpointer.record({"step": step}, needed and ITEMS, False)
    assert max(np.diff([*saved, step])) * seconds < 600 and len(saved) == 8
    assert folder.steps() == [every, *saved[-2:]]


def test_hosts_agree_on_the_clock_and_on_ctrl_c(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        line = [sys.executable, "-c", HOST, tmp_path, f"127.0.0.1:{probe.getsockname()[1]}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*line, host], **pipes) for host in "01"]
    try:
        saves = [(row for row in process.stdout if "saving" in row) for process in processes]
        for _ in range(2):
            assert next(saves[0]) == next(saves[1])
        processes[1].send_signal(signal.SIGINT)
        first, second = map(list, saves)
        step = int(first[-1].split()[1])
        assert first == second and RunFolder(tmp_path).steps()[-1] == step
        assert all(f"saved step {step:,}." in process.stderr.read() for process in processes)
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_every_command_works_in_an_odd_folder(tmp_path):
    (top := tmp_path / "proj [v2] **?{a,b} 100%20 #1 '中文': $HOME").mkdir()
    documents = texts.english(30)
    text = texts.write_json_lines(top / "text [1].jsonl", documents)
    rows = "".join(f"{d.sentences[0].replace(',', '')},{n % 2}\n" for n, d in enumerate(documents))
    (table := top / "rows [1].csv").write_text(f"text,label\n{rows}")
    (gin := top / "own [1].gin").write_text("TRAIN_STEPS = 2\n")
    brief = {name: value for name, value in texts.BRIEF.items() if name != "TRAIN_STEPS"}
    corpus, run, model, tuned = (str(top / f"{name} [1]") for name in "crmt")

    ernie_jax.prepare(str(text), corpus, workers=1, quiet=True)
    assert ernie_jax.pretrain(corpus, run, gin_files=[gin], gin_bindings=brief)["step"] == 2
    ernie_jax.export(run, model)
    ernie_jax.finetune(model, table, table, tuned, epochs=1)
    assert len(ernie_jax.predict(tuned, table)) == 30
    ernie_jax.embed(run, table, out=top / "v [1].npy")
    assert len(np.load(top / "v [1].npy")) == 30
    assert list(tmp_path.iterdir()) == [top]


@pytest.mark.parametrize("name", ["a\\b", "a.__lock/b", os.fsdecode(b"a\xff")])
def test_a_path_that_cannot_hold_checkpoints_is_refused_first(tmp_path, name):
    with pytest.raises(UserError, match="checkpoints cannot lie in a path with"):
        resume(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("edit", "is_refused"),
    [
        (("RATE = 0.001", "RATE = 0.002"), True),
        (("RATE = 0.001", "RATE=1e-3  # The same."), False),
        (("%RATE", "0.5"), True),
        (("'b']", "'c']"), True),
        (("'b']", '"b"]'), False),
        (("\nA.x", "\nEVERY = 7\nA.x"), True),
        (("\nA.x", "\nEVERY = 9\nA.x"), False),
        (("\n", "\r\n"), False),
    ],
)
def test_an_edit_is_refused_unless_it_is_in_force(tmp_path, edit, is_refused):
    config = "EVERY = 5\nRATE = 0.001\n\n# A:\nA.rate = %RATE\nA.x = \\\n    ['a',\n     'b']\n"
    config_record.keep(tmp_path, config)
    (tmp_path / "config.gin").write_bytes(edited := config.replace(*edit).encode())
    now = config.replace("EVERY = 5", "EVERY = 9")
    if is_refused:
        with pytest.raises(UserError, match=r"config\.gin was edited .* Add --gin_file"):
            config_record.keep(tmp_path, now)
    else:
        config_record.keep(tmp_path, now)
    assert (tmp_path / "config.gin").read_bytes() == edited


def test_the_advice_for_an_edited_config_works(tmp_path):
    run, config = tmp_path / "run", tmp_path / "run" / "config.gin"
    brief = texts.BRIEF | {"TRAIN_STEPS": 4, "CHECKPOINT_EVERY": 2}
    brief |= {"Schedule.tasks": ["knowledge_masking"], "Run.eval_batches": 0}
    ernie_jax.pretrain(RELEASED / "corpus", run, gin_bindings=brief, quiet=True)
    shutil.rmtree(run / "checkpoints" / "4")
    config.write_text(config.read_text().replace("CHECKPOINT_EVERY = 2", "CHECKPOINT_EVERY = 1"))
    with pytest.raises(UserError, match="say CHECKPOINT_EVERY = 1, but this command has 2"):
        ernie_jax.pretrain(RELEASED / "corpus", run, gin_bindings=brief, quiet=True)
    resume(run, config)
    assert RunFolder(run).steps() == [2, 3, 4]


@pytest.mark.mesh
def test_an_edit_in_a_released_run_is_seen(begun):
    config = begun / "config.gin"
    config.write_text(config.read_text().replace("TRAIN_STEPS = 24", "TRAIN_STEPS = 48"))
    with pytest.raises(UserError, match="say TRAIN_STEPS = 48, but this command has 24"):
        resume(begun)


def test_a_full_disk_in_export_is_named(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    program = f"{limit}; from ernie_jax.cli.main import main; main()"
    line = [
        sys.executable,
        "-B",
        "-c",
        program,
        "export",
        RELEASED / "run",
        "--out",
        tmp_path / "m",
    ]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 2 and os.strerror(errno.EFBIG) in result.stderr, result.stderr
    assert f"error: {tmp_path / 'm'}" in result.stderr and ".partial" not in result.stderr
    assert not list(tmp_path.iterdir())
