"""Sending a run's settings and metrics to Weights & Biases or MLflow, as `Run.trackers` asks.

Each client is configured by its own environment variables. It is called from a background
thread, so that a slow or unreachable server never holds up a step.
"""

import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Protocol

from flax.traverse_util import flatten_dict

from ernie_jax.errors import UserError
from ernie_jax.io import files, stored
from ernie_jax.train import hosts
from ernie_jax.train.callbacks import Callback, Metrics, StepEvent
from ernie_jax.train.step import State
from ernie_jax.train.storage.run_folder import RunFolder

_RUN_IDS = "trackers.json"
_SECONDS_BETWEEN_SENDS = 2.0
_SECONDS_TO_FINISH = 60.0


class _Client(Protocol):
    users_run: Any  # A run that the user's program had already opened. It is left open.

    def open(self, run_id: str | None, name: str | None, settings: dict[str, Any]) -> str:
        """Opens the run `run_id`, or a new one, and returns its id."""

    def log(self, steps: list[Metrics]) -> None: ...

    def finish(self, is_complete: bool) -> None: ...


class _Wandb:
    def __init__(self) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self._wandb, self.users_run = wandb, wandb.run
        self._defined = {"step"}

    def open(self, run_id: str | None, name: str | None, settings: dict[str, Any]) -> str:
        name = os.environ.get("WANDB_NAME", name)
        self._run = self.users_run or self._wandb.init(id=run_id, name=name, resume="allow")
        self._run.config.setdefaults(settings)
        return str(self._run.id)

    def log(self, steps: list[Metrics]) -> None:
        # W&B's own step counter cannot go back, as a resumed run does, so ours is the x axis.
        for metrics in steps:
            for name in metrics.keys() - self._defined:
                self._run.define_metric(name, step_metric="step")
                self._defined.add(name)
            self._run.log(metrics)

    def finish(self, is_complete: bool) -> None:
        self._run.finish(exit_code=0 if is_complete else 1)


class _Mlflow:
    def __init__(self) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow

        self._mlflow, self.users_run = mlflow, mlflow.active_run()

    def open(self, run_id: str | None, name: str | None, settings: dict[str, Any]) -> str:
        name = None if "MLFLOW_RUN_ID" in os.environ else name
        run = self.users_run or self._mlflow.start_run(run_id, run_name=name)
        self._client, self._id = self._mlflow.MlflowClient(), str(run.info.run_id)
        logged = self._client.get_run(self._id).data.params  # A parameter cannot be changed.
        param = self._mlflow.entities.Param
        params = [param(key, str(value)) for key, value in settings.items() if key not in logged]
        self._client.log_batch(self._id, params=params, synchronous=True)
        return self._id

    def log(self, steps: list[Metrics]) -> None:
        batch = [
            self._mlflow.entities.Metric(name, value, int(1000 * metrics["time"]), metrics["step"])
            for metrics in steps
            for name, value in metrics.items()
            if name not in ("step", "time")
        ]
        # MLflow's own queue makes a request for each step, and retries every one in an outage.
        self._client.log_batch(self._id, batch, synchronous=True)

    def finish(self, is_complete: bool) -> None:
        self._mlflow.end_run("FINISHED" if is_complete else "KILLED")


_CLIENTS: dict[str, Callable[[], _Client]] = {"wandb": _Wandb, "mlflow": _Mlflow}


def trackers(names: Sequence[str], folder: RunFolder, say: Callable[[str], None]) -> list[Callback]:
    """Returns a callback for each named tracker on the first host, and none on the others."""
    return [Tracker(name, folder, say) for name in dict.fromkeys(names) if hosts.is_first()]


class Tracker(Callback):
    """The tracker's id for the run is kept in the run's folder, so that a resume continues it."""

    def __init__(self, name: str, folder: RunFolder, say: Callable[[str], None]) -> None:
        self._name, self._folder, self._say = name, folder, say
        self._queue: SimpleQueue[Metrics] = SimpleQueue()
        self._closing = threading.Event()
        self._sender: threading.Thread | None = None
        self._is_complete = self._is_failing = False

    def on_start(self, step: int, state: State) -> None:
        path = self._folder.path / _RUN_IDS
        run_ids = stored.read(path, dict[str, stored.Name]) if path.exists() else {}
        client, opened = _CLIENTS[self._name](), Future[str]()
        arguments = client, run_ids.get(self._name), opened
        sender = threading.Thread(target=self._run, args=arguments, daemon=True)
        sender.start()
        if error := opened.exception():
            problem = f"{self._name} cannot open the run: {_reason(error)}"
            if self._name not in run_ids:
                raise UserError(problem)
            # It has worked before, and a restart during an outage must not end training.
            self._say(f"{problem} Training goes on without it. For a new run there, remove {path}.")
            return
        self._sender = sender
        if not client.users_run and self._name not in run_ids:
            files.write_json(path, run_ids | {self._name: opened.result()})

    def on_step(self, event: StepEvent) -> None:
        self._is_complete = event.step == event.total_steps
        if self._sender:
            self._queue.put(event.metrics)

    def close(self) -> None:
        self._closing.set()
        if self._sender:
            self._sender.join(_SECONDS_TO_FINISH)
            if self._sender.is_alive():
                self._warn("It does not answer.")

    def _run(self, client: _Client, run_id: str | None, opened: Future[str]) -> None:
        """Opens, feeds and finishes the run. MLflow needs one thread to do the first and last."""
        try:
            name = None if run_id else self._folder.path.name
            opened.set_result(client.open(run_id, name, _flatten(self._folder.manifest)))
        except Exception as error:  # The clients' errors have no common base.
            opened.set_exception(error)
            return
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_SECONDS_BETWEEN_SENDS)
            if steps := [self._queue.get() for _ in range(self._queue.qsize())]:
                self._attempt(lambda steps=steps: client.log(list(map(_numbers, steps))))
        if not client.users_run:
            self._attempt(lambda: client.finish(self._is_complete))

    def _attempt(self, call: Callable[..., None]) -> None:
        """The clients retry by themselves, so what still fails is dropped, with one warning."""
        try:
            call()
            self._is_failing = False
        except Exception as error:
            self._warn(_reason(error))

    def _warn(self, reason: str) -> None:
        if not self._is_failing:
            self._say(f"{self._name} may miss steps, which metrics.jsonl still has. {reason}")
        self._is_failing = True


def _flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Returns names such as `eval/capitalization/loss`, in the characters that MLflow allows."""
    # Deeper keys may be a user's labels, which can be any text.
    flat = flatten_dict(tree, is_leaf=lambda path, _: len(path) == 3, sep="/")
    return {re.sub(r"[^\w./ -]", "_", name): value for name, value in flat.items()}


def _numbers(metrics: Metrics) -> Metrics:
    return {k: value for k, value in _flatten(metrics).items() if isinstance(value, int | float)}


def _reason(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".") + "."
