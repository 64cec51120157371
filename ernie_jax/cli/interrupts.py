"""A second Ctrl-C ends the program at once, even while XLA compiles or a save is under way."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ernie_jax.errors import SIGINT_DEBOUNCE_SECONDS, Status


@contextmanager
def exit_on_second_interrupt() -> Iterator[None]:
    """Exits at the second Ctrl-C. A thread counts them, as handlers wait for the main thread."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    previous_fd = signal.set_wakeup_fd(writer.fileno())
    threading.Thread(target=_watch, args=(reader,), daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous_fd)
        writer.close()


def _watch(reader: socket.socket) -> None:
    first_time = None
    with reader:
        while number := reader.recv(1):
            if number[0] == signal.SIGINT:
                first_time = first_time or time.monotonic()
                if time.monotonic() - first_time > SIGINT_DEBOUNCE_SECONDS:
                    os.write(2, b"\nStopped at once. What was saved before is whole.\n")
                    os._exit(Status.INTERRUPTED)
