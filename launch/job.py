"""The command to start, and what every launcher needs to know about it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ernie_jax.errors import FINAL_STATUSES, UserError, require_at_least

# The variables that tell `pretrain` about the other processes.
COORDINATOR = "ERNIE_JAX_COORDINATOR"
PROCESSES = "ERNIE_JAX_PROCESSES"
PROCESS_ID = "ERNIE_JAX_PROCESS_ID"

FINAL_PATTERN = " | ".join(str(int(status)) for status in FINAL_STATUSES)  # For a shell's `case`.


@dataclass(frozen=True)
class Job:
    arguments: Sequence[str]  # The command line, starting with `pretrain`.
    processes: int | None
    max_restarts: int
    grace: int  # Seconds between SIGTERM and SIGKILL, in which to save a checkpoint.
    env: Mapping[str, str]

    def __post_init__(self) -> None:
        if list(self.arguments[:1]) != ["pretrain"]:
            raise UserError("End the command with: -- pretrain CORPUS --out RUN")
        if not self.out:
            raise UserError("The pretrain command needs --out RUN.")
        require_at_least(1, {"--processes": self.processes, "--grace": self.grace})
        require_at_least(0, {"--max-restarts": self.max_restarts})
        for name in self.env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise UserError(f"--env: {name!r} cannot name a variable.")
            if name in (COORDINATOR, PROCESSES, PROCESS_ID):
                raise UserError(f"--env: the launcher sets {name} itself.")

    @property
    def out(self) -> str:
        out, rest = "", iter(self.arguments)
        for argument in rest:
            flag, equals, value = argument.partition("=")
            if flag == "--out":
                out = value if equals else next(rest, "")
        return out

    @property
    def command(self) -> list[str]:
        """The full command, for machines that share this one's file system."""
        return [sys.executable, "-m", "ernie_jax", *self.arguments]


def pairs(flag: str, texts: Sequence[str] | None) -> dict[str, str]:
    for text in texts or ():
        if not re.match(r"[^=]+=", text):
            raise UserError(f"{flag} takes NAME=VALUE, not {text!r}.")
    return dict(text.split("=", 1) for text in texts or ())


def long_options(flag: str, texts: Sequence[str]) -> list[str]:
    """Validates another program's long options, and adds their dashes where they are missing."""
    for text in texts:
        if not re.fullmatch(r"(--)?[a-z][a-z-]+(=.*)?", text):
            raise UserError(f"{flag} takes one long option, as NAME or NAME=VALUE, not {text!r}.")
    return ["--" + text.removeprefix("--") for text in texts]


def assignments(values: Mapping[str, object]) -> list[str]:
    return [f"{name}={shlex.quote(str(value))}" for name, value in values.items()]


def require_tool(tool: str) -> None:
    if not shutil.which(tool):
        raise UserError(f"{tool} is not on the PATH. Only --dry-run works without it.")


def submit(command: Sequence[str], text: str) -> None:
    """Submits a script or manifest to its scheduler."""
    require_tool(command[0])
    result = subprocess.run(command, input=os.fsencode(text), stderr=subprocess.PIPE)
    stderr = result.stderr.decode(errors="replace")
    if result.returncode:
        raise UserError(f"{command[0]} did not take the job: {' '.join(stderr.split())}")
    sys.stderr.write(stderr)
