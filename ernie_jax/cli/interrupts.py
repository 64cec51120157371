"""A second Ctrl-C ends the program at once, even while XLA compiles or a save is under way."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ernie_jax.errors import ONE_PRESS_SECONDS, Status


@contextmanager
def ending_at_the_second() -> Iterator[None]:
    """Python's handlers wait for the main thread, so another thread counts the signals."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    before = signal.set_wakeup_fd(writer.fileno())
    threading.Thread(target=_watch, args=(reader,), daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        writer.close()


def _watch(reader: socket.socket) -> None:
    first = None
    with reader:
        while number := reader.recv(1):
            if number[0] == signal.SIGINT:
                first = first or time.monotonic()
                if time.monotonic() - first > ONE_PRESS_SECONDS:
                    os.write(2, b"\nStopped at once. What was saved before is whole.\n")
                    os._exit(Status.INTERRUPTED)
