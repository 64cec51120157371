"""Running several processes on this machine, and restarting them together."""

import ctypes
import math
import os
import shlex
import signal
import socket
import subprocess
import sys
import time

from ernie_jax.errors import FINAL_STATUSES, Status
from ernie_jax.launch.job import COORDINATOR, PROCESS_ID, PROCESSES, Job, assignments

# After a crash the others cannot save and would wait for the host timeout. They get this to log.
CRASH_GRACE_SECONDS = 3
_PR_SET_PDEATHSIG = 1


def describe(job: Job) -> str:
    command = shlex.join(job.command)
    lines = [" ".join([*assignments(env), command, "&"]) for env in _environments(job)]
    return "\n".join([*lines, "wait", ""])


def run(job: Job) -> int:
    """Runs the job with restarts, and returns the last exit status. Handles SIGTERM and SIGINT."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    for restarts in range(job.max_restarts + 1):
        status = _attempt(job, signals)
        if status in FINAL_STATUSES:
            break
        if signals:
            return Status.STOPPED
        left = job.max_restarts - restarts
        plan = f"restart {restarts + 1} of {job.max_restarts}" if left else "no restarts are left"
        print(f"launch: pretrain ended with status {status}; {plan}.", file=sys.stderr)
    return status


def _environments(job: Job) -> list[dict[str, str]]:
    count = job.processes or 1
    if count == 1:
        return [dict(job.env)]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = {COORDINATOR: address, PROCESSES: str(count)}
    return [
        {**shared, PROCESS_ID: str(index), "JAX_LOCAL_DEVICE_IDS": str(index), **job.env}
        for index in range(count)
    ]


def _attempt(job: Job, signals: list[int]) -> int:
    """Runs the job once. Waits for every process, or the next attempt would find the run locked."""
    inherited = {name: value for name, value in os.environ.items() if name != COORDINATOR}
    running = [
        subprocess.Popen(job.command, env=inherited | env, preexec_fn=_set_child_signals)
        for env in _environments(job)
    ]
    statuses, deadline, stopping = [], math.inf, False
    while running:
        time.sleep(0.05)
        now = time.monotonic()
        if signals and not stopping:
            stopping, deadline = True, min(deadline, now + job.grace)
            for process in running:
                process.terminate()
        for process in running[:]:
            if (code := process.poll()) is not None:
                running.remove(process)
                statuses.append(code if code >= 0 else 128 - code)
                is_clean_exit = code in (*FINAL_STATUSES, Status.STOPPED)
                deadline = min(
                    deadline, now + (job.grace if is_clean_exit else CRASH_GRACE_SECONDS)
                )
            elif now > deadline or signals.count(signal.SIGINT) > 1:
                process.kill()
    # The first failure caused the others, but a status that a restart cannot fix takes priority.
    failures = [status for status in statuses if status]
    return min(failures, key=lambda status: status not in FINAL_STATUSES, default=Status.DONE)


def _set_child_signals() -> None:
    # Ctrl-C reaches the whole group. Ignore it here: the launcher sends SIGTERM, which saves.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        # The orphans of a killed launcher would keep the run folder locked.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
