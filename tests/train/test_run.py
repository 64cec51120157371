"""Whole runs, through the command line."""

import json
import os
import signal
import socket
import sys
import time

import numpy as np
import pytest

import ernie_jax
from ernie_jax import DivergedError, UserError
from ernie_jax.cli.main import main
from ernie_jax.io import folders
from ernie_jax.train.storage.checkpoints import read_item
from ernie_jax.train.storage.run_folder import RunFolder
from tests import processes, texts
from tests.data.test_stream import same

SMALL = {
    "EncoderConfig.layers": 1,
    "EncoderConfig.width": 32,
    "EncoderConfig.heads": 2,
    "TRAIN_STEPS": 300,
    "BATCH_SIZE": 8,
    "SEQ_LEN": 64,
    "CHECKPOINT_EVERY": 40,
    "LEARNING_RATE": 0.01,
}
FLAGS = [f"--gin.{name}={value}" for name, value in SMALL.items()]


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def course(run):
    return [[m.get(k) for k in ("step", "stage", "task", "loss", "eval")] for m in metrics(run)]


@pytest.fixture(scope="module")
def finished(corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    result = texts.run("pretrain", corpus.folder, "--out", run, *FLAGS)
    assert result.returncode == 0, result.stderr
    return run, result


def test_a_run_reports_and_learns(finished):
    run, result = finished
    lines = metrics(run)
    assert [line["step"] for line in lines] == list(range(1, 301))
    assert sorted({line["stage"] for line in lines}) == list(range(1, 8))
    assert all(0 < line["tokens"] <= 512 and line["tokens_per_second"] > 0 for line in lines)
    scores = lines[-1]["eval"]
    assert len(scores) == 7
    for name in ("knowledge_masking", "capitalization", "token_document"):
        assert scores[name]["accuracy_low"] > scores[name]["chance"], name
    assert scores["capitalization"]["loss"] < 0.6 * scores["capitalization"]["chance_loss"]
    assert scores["knowledge_masking"]["loss"] < scores["knowledge_masking"]["chance_loss"] - 0.5
    for word in ("xla attention", "data 1", "passes", "guessing", "interval"):
        assert word in result.stdout
    assert "tokens/s" in result.stderr and "ends" in result.stderr
    assert "TRAIN_STEPS = 300" in (run / "config.gin").read_text()


def test_a_sentence_level_objective_is_learnt_when_the_text_holds_the_answer(tmp_path):
    cues = {"However": "rain", "Therefore": "wind", "Meanwhile": "snow"}
    text = [f"Day {n} began. {m}, the {cue} came." for n in range(200) for m, cue in cues.items()]
    source = texts.write_json_lines(tmp_path / "a.jsonl", text)
    corpus = ernie_jax.prepare(source, tmp_path / "corpus")
    bindings = [
        "Schedule.tasks=['discourse_relation']",
        "TRAIN_STEPS=150",
        "BATCH_SIZE=8",
        "SEQ_LEN=32",
        "EncoderConfig.width=64",
        "Run.eval_batches=1",
    ]
    flags = ["--gin_file", "models/tiny.gin", *(f"--gin.{binding}" for binding in bindings)]
    with pytest.raises(SystemExit, match="^0$"):
        main(["pretrain", str(corpus.folder), "--out", str(tmp_path / "run"), *flags])
    score = metrics(tmp_path / "run")[-1]["eval"]
    assert score["discourse_relation"]["accuracy"] == 1 > 2 * score["discourse_relation"]["chance"]


def test_tensorboard_reads_the_run(finished):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(finished[0] / "tensorboard")).Reload()
    logged = [line["loss"] for line in metrics(finished[0])]
    assert [event.value for event in events.Scalars("loss")] == logged
    assert events.Scalars("eval/ir_relevance/accuracy")[-1].step == 300


def test_a_killed_run_resumes_bit_for_bit(corpus, finished, tmp_path):
    arguments = ["pretrain", corpus.folder, "--out", tmp_path, *FLAGS]
    arguments += ["--gin_file", "runs/without_tensorflow.gin"]
    log = tmp_path / "metrics.jsonl"
    # The last kill falls just as a checkpoint is being written.
    for lines in (10, 130, 200):
        process = processes.Process(texts.command(*arguments), sys.stderr, sys.stderr)
        while not log.exists() or log.read_bytes().count(b"\n") < lines:
            assert process.poll() is None
            time.sleep(0.002)
        os.kill(process.pid, signal.SIGKILL)
        process.wait()
    assert "Resuming after step" in texts.run(*arguments).stdout
    assert course(tmp_path) == course(finished[0])
    assert same(*(read_item(RunFolder(run).checkpoint(None)) for run in (tmp_path, finished[0])))


@pytest.mark.mesh
def test_a_run_resumes_on_another_mesh(corpus, finished, tmp_path):
    import shutil

    shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "checkpoints" / "300")
    bindings = SMALL | {"Layout.fsdp": 2, "Layout.tensor": 2, "Run.eval_batches": 1}
    ernie_jax.pretrain(corpus, tmp_path, gin_bindings=bindings)
    ours, expected = ([m["loss"] for m in metrics(run)] for run in (tmp_path, finished[0]))
    np.testing.assert_allclose(ours, expected, rtol=1e-4)


def test_another_run_is_not_continued(corpus, cased_corpus, finished, tmp_path):
    run = finished[0]
    before = metrics(run)
    for other, change, named in (
        (cased_corpus, {}, "corpus"),
        (corpus, {"SEED": 1}, r"seed \(0 there, 1 here\)"),
        (corpus, {"TRAIN_STEPS": 400}, "steps"),
        (corpus, {"KnowledgeMasking.rate": 0.2}, "rate"),
        (corpus, {"LEARNING_RATE": 0.1}, "learning_rate"),
    ):
        with pytest.raises(UserError, match=named):
            ernie_jax.pretrain(other, run, gin_bindings=SMALL | change)
    with folders.locked(run), pytest.raises(UserError, match="another command"):
        ernie_jax.pretrain(corpus, run, gin_bindings=SMALL)
    assert ernie_jax.pretrain(corpus, run, gin_bindings=SMALL) == before[-1]
    assert metrics(run) == before
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(UserError, match="not empty"):
        ernie_jax.pretrain(corpus, tmp_path, gin_bindings=SMALL)


def test_a_loss_that_is_not_finite_stops_the_run_unsaved(corpus, tmp_path):
    bindings = SMALL | {"LEARNING_RATE": 1e30, "CHECKPOINT_EVERY": 1}
    bindings |= {"Schedule.tasks": ["knowledge_masking"]}
    with pytest.raises(DivergedError, match="step 2 is nan"):
        ernie_jax.pretrain(corpus, tmp_path, gin_bindings=bindings)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["1"]
    assert len(metrics(tmp_path)) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["prepare", "absent.txt", "--out", "out"], "absent.txt: no such file"),
        (["pretrain", ".", "--out", "out"], "not a corpus"),
        (["export", "absent", "--out", "out"], "absent does not exist"),
        (["show", "CORPUS", "--task", "capitalization", "--gin_file", "models/tini.gin"], "tiny"),
    ],
)
def test_a_mistake_ends_in_one_line(corpus, tmp_path, arguments, message):
    result = texts.run(*(corpus.folder if a == "CORPUS" else a for a in arguments), cwd=tmp_path)
    assert result.returncode == 2 and result.stderr.count("\n") == 1 and message in result.stderr
    assert not list(tmp_path.iterdir())


def test_show_prints_colour_and_leaves_markup_as_text(tmp_path):
    source = texts.write_json_lines(tmp_path / "a.jsonl", ["See [bold]This[/bold] one. " * 99])
    ernie_jax.prepare(source, tmp_path / "out")
    arguments = "show", tmp_path / "out", "--task", "capitalization"
    assert "\x1b[" in texts.run(*arguments, env={"FORCE_COLOR": "1", "TERM": "xterm"}).stdout
    plain = texts.run(*arguments).stdout
    assert "[bold]this^[/bold]" in plain.replace(" ", "") and "\x1b" not in plain


def test_the_demo_reaches_no_network(tmp_path):
    """Python's sockets are watched by an audit hook, and other clients by a proxy on loopback."""
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "EVENTS = 'socket.connect', 'socket.getaddrinfo', 'socket.gethostbyname', 'socket.sendto'\n"
        "sys.addaudithook(lambda event, _: event in EVENTS and os._exit(77))\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = {"http_proxy": address, "https_proxy": address, "no_proxy": "", "NO_PROXY": ""}
        env["PYTHONPATH"] = str(tmp_path)
        brief = "--gin.TRAIN_STEPS=20", "--gin.BATCH_SIZE=8", "--gin.Run.eval_batches=1"
        result = texts.run("demo", "--out", tmp_path / "demo", *brief, env=env)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert result.returncode == 0, result.stderr
    assert "guessing" in result.stdout and "[MASK]" in result.stdout
    assert (tmp_path / "demo" / "model" / "model.safetensors").exists()
