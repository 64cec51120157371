"""The errors that end a command with a message instead of a traceback, and its exit statuses."""

import difflib
import errno
from collections.abc import Collection, Iterable, Mapping
from enum import IntEnum


class Status(IntEnum):
    DONE = 0
    FAILED = 1  # A crash, a lost host or a storage outage.
    MISTAKE = 2
    DIVERGED = 3
    INTERRUPTED = 130  # As shells report Ctrl-C.
    STOPPED = 143  # As shells report SIGTERM.


# The same command would end the same way, so launchers do not repeat it.
FINAL = (Status.DONE, Status.MISTAKE, Status.DIVERGED)
# Wrappers such as `timeout` pass one Ctrl-C on twice within this time.
ONE_PRESS_SECONDS = 0.05
_PASSING = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT)
_STORAGE_CLIENTS = ("gcsfs", "aiohttp", "requests")


class UserError(Exception):
    """Something that the user can mend: a path, a file's content, a setting."""


class DivergedError(Exception):
    """Training produced a number that is not finite."""


class Stopped(Exception):
    """SIGTERM asked a run to stop, and it has saved."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C asked a run to stop, and it has saved."""


class Outage(Exception):
    """Something outside has failed, and may work again."""


def require(holds: bool, message: str) -> None:
    if not holds:
        raise UserError(message)


def require_among(name: str, value: object, choices: Collection[str | None]) -> None:
    named = ", ".join(filter(None, choices))
    require(value in choices, f"{name} is one of {named}; got {value!r}.")


def require_at_least(least: int, values: Mapping[str, int | None]) -> None:
    for name, value in values.items():
        require(value is None or value >= least, f"{name} must be at least {least}; got {value}.")


def nearest(name: str, choices: Iterable[str]) -> str:
    """A sentence to end a message with, if `name` looks like a slip for one of the choices."""
    folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(name.casefold(), folded, 1)
    return f" Did you mean {folded[near[0]]}?" if near else ""


def explain(error: BaseException) -> tuple[Status, str] | None:
    """The exit status and message for an error, or None if it is a bug."""
    if isinstance(error, KeyboardInterrupt):
        return Status.INTERRUPTED, str(error) or "Interrupted."
    for kind, status in (
        (UserError, Status.MISTAKE),
        (DivergedError, Status.DIVERGED),
        (Stopped, Status.STOPPED),
        (Outage, Status.FAILED),
    ):
        if isinstance(error, kind):
            return status, str(error)
    if type(error).__module__.startswith(_STORAGE_CLIENTS):
        # gcsfs reports a failure to renew good credentials in these words.
        if getattr(error, "code", None) in (400, 401) and "Invalid Credentials" not in str(error):
            return Status.MISTAKE, f"Cloud Storage refused the request: {error}"
        return Status.FAILED, f"Cloud Storage kept failing: {error}"
    if isinstance(error, OSError):
        passing = error.errno in _PASSING or isinstance(error, ConnectionError | TimeoutError)
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return Status.FAILED if passing else Status.MISTAKE, message.replace("\n", ": ")
    return None


def is_about_access(error: BaseException) -> bool:
    """Whether a read failed for a reason that says nothing of the file's content."""
    if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError):
        return False
    if isinstance(error, OSError) and (error.errno or str(error).startswith("Forbidden")):
        return True
    is_clients = type(error).__module__.startswith(_STORAGE_CLIENTS)
    return is_clients or isinstance(error, MemoryError | ConnectionError | TimeoutError)
