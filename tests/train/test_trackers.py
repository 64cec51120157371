"""Trackers, read back from W&B's offline logs and from a local MLflow store."""

import importlib
import json
import runpy
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.train import hosts
from ernie_jax.train.callbacks import StepEvent, trackers
from ernie_jax.train.storage.run_folder import RunFolder

EXAMPLES, RELEASED = Path(__file__).parents[2] / "examples", Path(__file__).parents[1] / "released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
WANDB_BLOCK_BYTES = 32768


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """One for all tests, since MLflow takes seconds to make its tables."""
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow') / 'mlflow.db'}"


@pytest.fixture(autouse=True)
def offline(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_CONSOLE": "off"}
    settings |= {f"WANDB_{n}DIR": str(tmp_path) for n in ("", "CACHE_", "CONFIG_", "DATA_")}
    # So that it does not try to find out which machine or cloud it runs on.
    settings |= {"WANDB_X_DISABLE_STATS": "true", "WANDB_X_DISABLE_MACHINE_INFO": "true"}
    settings |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_TRACKING_URI": store}
    settings |= {"MLFLOW_EXPERIMENT_NAME": tmp_path.name}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MLFLOW_EXPERIMENT_ID", raising=False)
    monkeypatch.setattr(trackers, "_SECONDS_BETWEEN_SENDS", 0.02)


@pytest.fixture
def mlflow(offline):
    return importlib.import_module("mlflow")


@pytest.fixture
def wandb(offline):
    yield (module := importlib.import_module("wandb"))
    module.teardown()


@pytest.fixture
def run(tmp_path):
    """A run of the released version, stopped at step 8 of 24."""
    return shutil.copytree(RELEASED / "run", tmp_path / "run")


def logged_steps(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def track(name, run, steps, say=pytest.fail, after_step=lambda step: None):
    """Feeds a tracker as the driver would, with the loss 1 / step, in a run of 4 steps."""
    with closing(trackers.Tracker(name, RunFolder(run), say)) as tracker:
        tracker.on_start(steps[0] - 1, None)
        for step in steps:
            metrics = {"step": step, "time": time.time(), "loss": 1 / step}
            tracker.on_step(StepEvent(step, 4, metrics, None, ()))
            after_step(step)


def mlflow_runs(mlflow, tmp_path):
    return mlflow.search_runs(experiment_names=[tmp_path.name], output_format="list")


def mlflow_history(mlflow, run, name):
    points = mlflow.MlflowClient().get_metric_history(run.info.run_id, name)
    return {point.step: point.value for point in points}


def wandb_logs(wandb, folder):
    """For each offline session, its records. The file is a LevelDB log of protocol buffers."""
    wandb.teardown()
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        content, at, payload, records = path.read_bytes(), 7, b"", []
        while at < len(content):
            _, length, kind = struct.unpack_from("<IHB", content, at)
            payload, at = payload + content[at + 7 : at + 7 + length], at + 7 + length
            if kind in (1, 4):  # A whole record, or the last part of one.
                records.append(wandb.proto.wandb_internal_pb2.Record.FromString(payload))
                payload = b""
            if (left := -at % WANDB_BLOCK_BYTES) < 7:
                at += left
        yield records


def wandb_values(items):
    return {"/".join(i.nested_key) or i.key: json.loads(i.value_json) for i in items}


def wandb_history(records):
    return [wandb_values(r.history.item) for r in records if r.HasField("history")]


def test_the_example_adds_mlflow_to_a_resumed_run(mlflow, run, tmp_path, monkeypatch, capsys):
    bindings = [f"{name} = {value!r}" for name, value in EXPECTED["bindings"].items()]
    monkeypatch.setattr(
        sys, "argv", ["callbacks.py", str(RELEASED / "corpus"), str(run), *bindings]
    )
    runpy.run_path(str(EXAMPLES / "callbacks.py"))

    (tracked,), steps = mlflow_runs(mlflow, tmp_path), logged_steps(run)[8:]
    accuracy = steps[-1]["eval"]["knowledge_masking"]["accuracy"]
    assert f"step 24: knowledge_masking {accuracy:.1%}" in capsys.readouterr().out
    assert mlflow_history(mlflow, tracked, "loss") == {s["step"]: s["loss"] for s in steps}
    assert mlflow_history(mlflow, tracked, "eval/knowledge_masking/accuracy")[24] == accuracy
    assert (tracked.data.params["encoder/width"], tracked.data.params["steps"]) == ("16", "24")
    assert (tracked.info.run_name, tracked.info.status) == ("run", "FINISHED")
    assert (run / "run.json").read_bytes() == (RELEASED / "run" / "run.json").read_bytes()


def test_tuning_is_sent_to_both_trackers(mlflow, wandb, tmp_path):
    rows = (f"{word} number {n}\t{word}/..\n" for n in range(8) for word in ("of", "the"))
    (train := tmp_path / "train.tsv").write_text("text\tlabel\n" + "".join(rows))
    bindings, out = {"Run.trackers": ["wandb", "mlflow"]}, tmp_path / "tuned"
    ernie_jax.finetune(RELEASED / "export", train, train, out, epochs=2, gin_bindings=bindings)

    (records,), steps = wandb_logs(wandb, tmp_path), logged_steps(out)
    history, losses = wandb_history(records), {s["step"]: s["loss"] for s in steps}
    assert {row["step"]: row["loss"] for row in history} == losses
    assert history[-1]["eval/accuracy"] == steps[-1]["eval"]["accuracy"]
    config = wandb_values(item for record in records for item in record.config.update)
    assert (config["tuning/kind"], config["encoder/width"]) == ("classification", 16)
    assert mlflow_history(mlflow, *mlflow_runs(mlflow, tmp_path), "loss") == losses


def test_a_resumed_run_goes_on_in_the_same_mlflow_run(mlflow, run, tmp_path):
    track("mlflow", run, [1, 2, 3])
    assert [one.info.status for one in mlflow_runs(mlflow, tmp_path)] == ["KILLED"]
    track("mlflow", run, [3, 4])
    (tracked,) = mlflow_runs(mlflow, tmp_path)
    assert mlflow_history(mlflow, tracked, "loss") == {n: 1 / n for n in (1, 2, 3, 4)}
    assert tracked.info.status == "FINISHED" and not mlflow.active_run()


def test_a_resumed_run_goes_on_in_the_same_wandb_run(wandb, run, tmp_path):
    track("wandb", run, [1, 2, 3])
    track("wandb", run, [3, 4])
    sessions = list(wandb_logs(wandb, tmp_path))
    records = sum(sessions, [])
    assert len({r.run.run_id for r in records if r.HasField("run")}) == 1 < len(sessions)
    assert [row["step"] for row in wandb_history(records)] == [1, 2, 3, 3, 4]


def test_the_users_own_runs_are_used_and_left_open(mlflow, wandb, run, tmp_path):
    with mlflow.start_run() as own, wandb.init(config={"seed": 7}) as own_wandb:
        mlflow.log_param("seed", 7)
        for name in ("mlflow", "wandb"):
            track(name, run, [1, 2, 3, 4])
        (tracked,) = mlflow_runs(mlflow, tmp_path)
        assert (tracked.info.run_id, tracked.info.status) == (own.info.run_id, "RUNNING")
        assert (tracked.data.params["seed"], tracked.data.metrics["loss"]) == ("7", 0.25)
        assert (own_wandb.config["seed"], own_wandb.config["steps"]) == (7, 24)
        own_wandb.log({"step": 5})
    (records,) = wandb_logs(wandb, tmp_path)
    assert [row["step"] for row in wandb_history(records)] == [1, 2, 3, 4, 5]


def test_a_failing_store_is_reported_once_and_gets_later_steps(mlflow, run, tmp_path):
    said, client = [], mlflow.MlflowClient()

    def fail_for_step_two(step):
        run_id = json.loads((run / "trackers.json").read_text())["mlflow"]
        if step == 1:
            client.delete_run(run_id)
        elif step == 2:
            deadline = time.monotonic() + 30
            while not said and time.monotonic() < deadline:
                time.sleep(0.01)
            client.restore_run(run_id)

    track("mlflow", run, [1, 2, 3, 4], said.append, fail_for_step_two)
    assert len(said) == 1 and said[0].startswith("mlflow may miss steps")
    assert {3, 4} <= mlflow_history(mlflow, *mlflow_runs(mlflow, tmp_path), "loss").keys()


def test_a_hanging_store_holds_up_neither_the_steps_nor_the_end(mlflow, run, monkeypatch):
    said, hanging, released = [], threading.Event(), threading.Event()
    threads = set(threading.enumerate())
    monkeypatch.setattr(trackers, "_SECONDS_TO_FINISH", 0.1)
    monkeypatch.setattr(trackers._Mlflow, "log", lambda *_: (hanging.set(), released.wait(30)))
    track("mlflow", run, [1, 2, 3, 4], said.append, lambda step: hanging.wait(30))
    released.set()
    for thread in set(threading.enumerate()) - threads:
        thread.join(5)
    assert hanging.is_set() and len(said) == 1 and said[0].endswith("It does not answer.")


def test_an_unreachable_server_stops_a_new_run_but_not_a_resumed_one(
    mlflow, run, store, monkeypatch
):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        server, said = f"http://127.0.0.1:{refusing.getsockname()[1]}", []
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
        with pytest.raises(UserError, match="mlflow cannot open the run"):
            track("mlflow", run, [1])
        monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
        track("mlflow", run, [1, 2])
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
        track("mlflow", run, [3, 4], said.append)
    assert len(said) == 1 and "Training goes on without it" in said[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wandb", r'pip install ".\[wandb\]"'),
        ("mlflow", r'pip install ".\[mlflow\]"'),
        ("comet", "one of wandb, mlflow; got 'comet'"),
    ],
)
def test_a_missing_tracker_is_named_before_any_work(name, message, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UserError, match=message):
        ernie_jax.pretrain(RELEASED / "corpus", "out", gin_bindings={"Run.trackers": [name]})
    assert not list(tmp_path.iterdir())


def test_only_the_first_host_has_trackers(run, monkeypatch):
    assert len(trackers.trackers(["wandb", "mlflow"], RunFolder(run), print)) == 2
    monkeypatch.setattr(hosts, "is_first", lambda: False)
    assert not trackers.trackers(["wandb", "mlflow"], RunFolder(run), print)


def test_no_client_is_imported_until_a_run_starts():
    code = (
        "import sys, ernie_jax.train.driver; from ernie_jax.train.config import Run;"
        "Run(trackers=['wandb', 'mlflow']); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "ernie_jax.train.callbacks.trackers" in loaded and not {"wandb", "mlflow"} & set(loaded)
