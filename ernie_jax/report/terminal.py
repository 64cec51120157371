"""Printing to the terminal. A user's text is never interpreted as markup."""

import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from rich.console import Console, RenderableType
from rich.table import Table

_SECONDS_BETWEEN_LOG_LINES = 30
_SECONDS_BETWEEN_REDRAWS = 0.2
_BAR_WIDTH = 20


class Terminal:
    """Results go to standard output, and progress to standard error."""

    def __init__(self, quiet: bool = False) -> None:
        # In a log file, wrapped lines are hard to search.
        width = None if sys.stdout.isatty() else 200
        self._out = Console(markup=False, highlight=False, emoji=False, quiet=quiet, width=width)
        self._quiet = quiet
        self._phase, self._shown_at, self._has_live_line = "", 0.0, False

    def say(self, text: RenderableType = "") -> None:
        self.clear()
        self._out.print(text, soft_wrap=not isinstance(text, Table))

    def note(self, text: str) -> None:
        """Prints to standard error, for a command whose standard output is data."""
        self.clear()
        if not self._quiet:
            print(text, file=sys.stderr, flush=True)

    def table(
        self, rows: Iterable[Sequence[str]], header: Sequence[str] = (), right: int = 0
    ) -> None:
        """Prints a table. The last `right` columns hold numbers, and align right."""
        rows = list(rows)
        table = Table(box=None, show_header=bool(header), padding=(0, 0, 0, 2))
        for number, name in enumerate(columns := header or [""] * len(rows[0])):
            is_number = number >= len(columns) - right
            table.add_column(name, justify="right" if is_number else "left", overflow="fold")
        for row in rows:
            table.add_row(*row)
        self.say(table)

    def progress(self, phase: str, done: int, total: int, detail: str = "") -> None:
        """Redraws one line of progress on a terminal, or adds a line now and then to a log."""
        is_live = sys.stderr.isatty()
        interval = _SECONDS_BETWEEN_REDRAWS if is_live else _SECONDS_BETWEEN_LOG_LINES
        if self._quiet or (phase == self._phase and time.monotonic() - self._shown_at < interval):
            return
        self._phase, self._shown_at, self._has_live_line = phase, time.monotonic(), is_live
        line = f"{phase} {done:,}/{total:,}  {detail}".strip() if total > 1 else f"{phase}..."
        if is_live:
            bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, "-")
            wide = f"[{bar}] {line}"
            line = (wide if len(wide) < self._out.width else line)[: self._out.width - 1]
        print(
            f"\r\x1b[K{line}" if is_live else line,
            end="" if is_live else "\n",
            file=sys.stderr,
            flush=True,
        )

    def clear(self) -> None:
        if self._has_live_line:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        self._has_live_line = False


def finish_time(seconds: float) -> str:
    end = datetime.now() + timedelta(seconds=min(seconds, 3e9))
    left = timedelta(seconds=round(seconds))
    return f"ends {end:%H:%M} (in {left})" if seconds < 86400 else f"ends {end:%Y-%m-%d %H:%M}"
