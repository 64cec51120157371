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


# Running the command again would give the same status, so launchers do not restart it.
FINAL_STATUSES = (Status.DONE, Status.MISTAKE, Status.DIVERGED)
# Wrappers such as `timeout` deliver one Ctrl-C twice within this time.
SIGINT_DEBOUNCE_SECONDS = 0.05
_TRANSIENT = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT)
_STORAGE_CLIENTS = ("gcsfs", "aiohttp", "requests")


class UserError(Exception):
    """A mistake that the user can fix, in a path, a file's content or a setting."""


class DivergedError(Exception):
    """Training produced a number that is not finite."""


class Stopped(Exception):
    """SIGTERM stopped a run, which saved a checkpoint first."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run, which saved a checkpoint first."""


class Outage(Exception):
    """An external service or host failed, and a retry may succeed."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_among(name: str, value: object, choices: Collection[str | None]) -> None:
    listed = ", ".join(filter(None, choices))
    require(value in choices, f"{name} is one of {listed}; got {value!r}.")


def require_at_least(least: int, values: Mapping[str, int | None]) -> None:
    for name, value in values.items():
        require(value is None or value >= least, f"{name} must be at least {least}; got {value}.")


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Returns a "Did you mean" sentence if `name` looks like a typo of one of the choices."""
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold(), folded, 1)
    return f" Did you mean {folded[matches[0]]}?" if matches else ""


def explain(error: BaseException) -> tuple[Status, str] | None:
    """Returns the exit status and message for an error, or None if the error is a bug."""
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
        transient = error.errno in _TRANSIENT or isinstance(error, ConnectionError | TimeoutError)
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return Status.FAILED if transient else Status.MISTAKE, message.replace("\n", ": ")
    return None


def is_access_error(error: BaseException) -> bool:
    """Returns whether a read failed for a reason unrelated to the file's content."""
    if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError):
        return False
    if isinstance(error, OSError) and (error.errno or str(error).startswith("Forbidden")):
        return True
    is_client_error = type(error).__module__.startswith(_STORAGE_CLIENTS)
    return is_client_error or isinstance(error, MemoryError | ConnectionError | TimeoutError)
