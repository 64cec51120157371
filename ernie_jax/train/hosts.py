"""Running on several hosts: initializing, exchanging values and failing together."""

import itertools
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import jax
import numpy as np
from jax.experimental import multihost_utils
from orbax.checkpoint import multihost

from ernie_jax.errors import (
    DivergedError,
    Interrupted,
    Status,
    Stopped,
    UserError,
    explain,
    require_at_least,
)

# Every host raises these at the same step, so they need no telling.
COMMON = (DivergedError, Interrupted, Stopped)

_FAILURE = "ernie_jax/failure/"
_POLL_SECONDS = 0.5
_WAIT_MS = 3_600_000  # A dead host is noticed by its heartbeat, long before this.
_rounds = itertools.count()


def join(
    coordinator: str | None, processes: int | None, process_id: int | None, timeout: int
) -> None:
    """Initializes `jax.distributed`. `coordinator` is `HOST:PORT`, or "auto" to detect it."""
    if jax.distributed.is_initialized():
        return
    require_at_least(1, {"--host-timeout": timeout})
    if coordinator == "auto":
        jax.distributed.initialize(heartbeat_timeout_seconds=timeout)
    elif coordinator or processes not in (None, 1):
        host, _, port = (coordinator or "").rpartition(":")
        if not (host and port.isdecimal() and process_id in range(processes or 0)):
            raise UserError(
                "Each host needs --coordinator HOST:PORT, --processes N and its own "
                "--process-id from 0 to N-1; or just --coordinator auto."
            )
        is_loopback = host == "localhost" or host.startswith("127.")
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate",  # It may ask a cloud's metadata server.
            coordinator_bind_address=coordinator if is_loopback else None,
            heartbeat_timeout_seconds=timeout,
        )
    elif jax.process_count() > 1:
        raise UserError("This is one host of a pod. Add --coordinator auto on all of them.")


def is_first() -> bool:
    return jax.process_index() == 0


def all_gather(value: Any = None) -> list[Any]:
    """Waits for every host, and returns their values in order. A value must be JSON."""
    if jax.process_count() == 1:
        return [value]
    client, name = multihost.get_jax_distributed_client(), f"ernie_jax/{next(_rounds)}/"
    client.key_value_set(f"{name}{jax.process_index():06}", json.dumps(value))
    client.wait_at_barrier(name, _WAIT_MS)
    return [json.loads(text) for _, text in sorted(client.key_value_dir_get(name))]


def from_first(compute: Callable[[], Any]) -> Any:
    """Calls `compute` on the first host alone, and returns its result on all. It must be JSON."""
    return all_gather(compute() if is_first() else None)[0]


def broadcast(array: np.ndarray) -> np.ndarray:
    """Returns the first host's array, for a result that other processors may round differently."""
    return array if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(array)


@contextmanager
def failing_together() -> Iterator[None]:
    """Makes one host's error end every process, with the same message and status.

    The others may be waiting for it inside a collective, where no exception could reach them.
    """
    if jax.process_count() == 1:
        yield
        return
    client = multihost.get_jax_distributed_client()
    done = threading.Event()
    ending = threading.Lock()

    def posted() -> Any:
        with suppress(jax.errors.JaxRuntimeError):
            return next((json.loads(text) for _, text in client.key_value_dir_get(_FAILURE)), None)

    def end(status: int, message: str) -> NoReturn:
        with ending:
            sys.stdout.flush()
            print(f"error: {message}", file=sys.stderr, flush=True)
            if is_first():
                time.sleep(4 * _POLL_SECONDS)  # The others read the news from this process.
            os._exit(status)

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            if failure := posted():
                end(*failure)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
        all_gather()
    except COMMON:
        all_gather()
        raise
    except BaseException as error:
        status, message = explain(error) or (Status.FAILED, _crash(error))
        failure = status, f"host {jax.process_index()}: {message}"
        with suppress(jax.errors.JaxRuntimeError):  # Only the first is the cause.
            client.key_value_set(f"{_FAILURE}first", json.dumps(failure))
        end(*(posted() or failure))
    finally:
        done.set()
        watcher.join()


def _crash(error: BaseException) -> str:
    # A collective that loses its peer raises from wherever its result is first read.
    if "Gloo" in str(error) or "NCCL" in str(error):
        return f"lost touch with another host ({str(error).splitlines()[0][:200]})."
    return "".join(traceback.format_exception(error)).strip()
