"""What commands print. Users' text is never read as markup."""

import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from rich.console import Console, RenderableType
from rich.table import Table

_SECONDS_BETWEEN_LOG_LINES = 30
_SECONDS_BETWEEN_REDRAWS = 0.2
_BAR = 20


class Terminal:
    """Results go to standard output, and progress to standard error."""

    def __init__(self, quiet: bool = False) -> None:
        # In a log file, wrapped lines are hard to search.
        width = None if sys.stdout.isatty() else 200
        self._out = Console(markup=False, highlight=False, emoji=False, quiet=quiet, width=width)
        self._quiet = quiet
        self._phase, self._shown, self._drawn = "", 0.0, False

    def say(self, text: RenderableType = "") -> None:
        self.clear()
        self._out.print(text, soft_wrap=not isinstance(text, Table))

    def note(self, text: str) -> None:
        """For a command whose standard output is data."""
        self.clear()
        if not self._quiet:
            print(text, file=sys.stderr, flush=True)

    def table(
        self, rows: Iterable[Sequence[str]], header: Sequence[str] = (), right: int = 0
    ) -> None:
        """The last `right` columns hold numbers."""
        rows = list(rows)
        table = Table(box=None, show_header=bool(header), padding=(0, 0, 0, 2))
        for number, name in enumerate(columns := header or [""] * len(rows[0])):
            is_number = number >= len(columns) - right
            table.add_column(name, justify="right" if is_number else "left", overflow="fold")
        for row in rows:
            table.add_row(*row)
        self.say(table)

    def progress(self, phase: str, done: int, total: int, detail: str = "") -> None:
        """One line that redraws itself on a terminal; a line now and then in a log."""
        live = sys.stderr.isatty()
        gap = _SECONDS_BETWEEN_REDRAWS if live else _SECONDS_BETWEEN_LOG_LINES
        if self._quiet or (phase == self._phase and time.monotonic() - self._shown < gap):
            return
        self._phase, self._shown, self._drawn = phase, time.monotonic(), live
        line = f"{phase} {done:,}/{total:,}  {detail}".strip() if total > 1 else f"{phase}..."
        if live:
            bar = ("#" * (_BAR * done // total)).ljust(_BAR, "-")
            wide = f"[{bar}] {line}"
            line = (wide if len(wide) < self._out.width else line)[: self._out.width - 1]
        print(
            f"\r\x1b[K{line}" if live else line,
            end="" if live else "\n",
            file=sys.stderr,
            flush=True,
        )

    def clear(self) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        self._drawn = False


def finish_time(seconds: float) -> str:
    end = datetime.now() + timedelta(seconds=min(seconds, 3e9))
    left = timedelta(seconds=round(seconds))
    return f"ends {end:%H:%M} (in {left})" if seconds < 86400 else f"ends {end:%Y-%m-%d %H:%M}"
