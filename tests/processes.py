"""Real Python processes that start at once, by forking one that has imported the big libraries.

Those imports take five seconds in each new interpreter. The server imports nothing of ours, so
a process still finds and imports the package itself, and it ends as any interpreter does.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from functools import cache

_PRELOADED = "jax", "flax.nnx", "numba", "optax", "orbax.checkpoint", "sklearn.utils.extmath"
# A library may read any other variable as it is imported, so each environment has its own server.
_READ_LATE = "ERNIE_JAX_", "PYTEST_"


class Process:
    """Runs `python -m MODULE ...` or `python -c CODE ...`, with the methods of `Popen`."""

    def __init__(self, command, output, errors, env=None, cwd="."):
        self.args, self.returncode = list(map(str, command)), None
        env = dict(env or os.environ)
        server = _server(frozenset(p for p in env.items() if not p[0].startswith(_READ_LATE)))
        reader, writer = os.pipe()
        request = json.dumps([self.args[1:], env, os.path.abspath(cwd)]).encode()
        socket.send_fds(server, [request], [output.fileno(), errors.fileno(), writer])
        os.close(writer)
        self._reports = os.fdopen(reader, "rb", buffering=0)
        self.pid = int(self._reports.readline())

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._reports], [], [], timeout)[0]:
            with self._reports:
                self.returncode = int(self._reports.readline())
        return self.returncode

    def wait(self, timeout=300):
        if self.poll(timeout) is None:
            self.kill()
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run(command, cwd="."):
    """Like `subprocess.run`, capturing text."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        status = Process(command, output, errors, cwd=cwd).wait()
        output.seek(0)
        errors.seek(0)
        return subprocess.CompletedProcess(command, status, output.read(), errors.read())


@cache
def _server(env):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [sys.executable, "-P", __file__]
        server = subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, env=dict(env))
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


def _serve():
    """Returns in each new process, with its request. The server itself ends with its client."""
    client = socket.socket(fileno=os.dup(0))
    while True:
        request, descriptors, *_ = socket.recv_fds(client, 2**18, 3)
        if not request:
            os._exit(0)
        output, errors, reports = descriptors
        if not os.fork():
            break
        for descriptor in descriptors:
            os.close(descriptor)
    client.close()
    # Only a parent can learn an exit status, so one stays behind to report it.
    if pid := os.fork():
        os.close(output)
        os.close(errors)
        os.write(reports, b"%d\n" % pid)
        os.write(reports, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), output, errors]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.close(reports)
    return json.loads(request)


def _main():
    gc.set_threshold(100_000)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    for name in _PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    (flag, program, *arguments), env, cwd = _serve()
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.path.insert(0, cwd)
    sys.argv = [flag, *arguments]
    if flag == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


if __name__ == "__main__":
    _main()
