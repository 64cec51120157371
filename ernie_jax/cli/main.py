"""The `ernie-jax` program: gin flags, exit statuses and error messages."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from ernie_jax.cli.commands import app
from ernie_jax.cli.interrupts import exit_on_second_interrupt
from ernie_jax.errors import Status, explain


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    argv = _expand_gin_flags(sys.argv[1:] if arguments is None else arguments)
    try:
        # A launcher handles Ctrl-C itself, since it must stop its jobs first.
        with nullcontext() if argv[:1] == ["launch"] else exit_on_second_interrupt():
            _run(argv)
    except BrokenPipeError:
        # Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Exception, KeyboardInterrupt) as error:
        if not (explained := explain(error)):
            raise
        status, message = explained
        was_requested = status in (Status.STOPPED, Status.INTERRUPTED)
        print(message if was_requested else f"error: {message}", file=sys.stderr)
        sys.exit(status.value)


def _run(arguments: Sequence[str]) -> None:
    try:
        app(arguments, "ernie-jax")
    except SystemExit as end:
        # Typer turns Ctrl-C into a silent exit.
        if isinstance(cause := end.__context__ and end.__context__.__cause__, KeyboardInterrupt):
            raise cause from None
        raise


def _expand_gin_flags(arguments: Sequence[str]) -> list[str]:
    """Turns `--gin.NAME=VALUE`, or `--gin.NAME VALUE`, into an ordinary option."""
    expanded, rest = [], iter(arguments)
    for argument in rest:
        if argument == "--":
            expanded += [argument, *rest]
        elif argument.startswith("--gin."):
            binding = argument.removeprefix("--gin.")
            expanded += ["--gin", binding if "=" in binding else f"{binding}={next(rest, '')}"]
        else:
            expanded.append(argument)
    return expanded
