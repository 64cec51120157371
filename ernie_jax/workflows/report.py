"""`report`: runs to one HTML page."""

from collections.abc import Sequence
from pathlib import Path

from ernie_jax.errors import UserError
from ernie_jax.io import files
from ernie_jax.report import history, page
from ernie_jax.report.terminal import Terminal
from ernie_jax.train.storage.run_folder import RunFolder


def report(
    runs: str | Path | Sequence[str | Path], out: str | Path | None = None, *, quiet: bool = False
) -> Path:
    """Draws the runs, finished or not, on a page that needs no other file. Returns its path.

    `out` is `report.html` by default. Only an earlier report is ever replaced.
    """
    paths = [files.path_of(run) for run in ([runs] if isinstance(runs, str | Path) else runs)]
    if not paths:
        raise UserError("Give at least one run.")
    out = files.path_of(out or "report.html")
    _require_replaceable(out)
    histories = [history.read(RunFolder(path), name) for name, path in _named(paths).items()]
    files.write_bytes(out, page.render(histories))
    Terminal(quiet).say(f"Wrote {out if files.is_remote(out) else out.absolute()}")
    return out


def _require_replaceable(out: Path) -> None:
    if out.is_dir():
        raise UserError(f"{out} is a folder; give a file as --out, such as {out / 'report.html'}.")
    if out.exists() and not (
        out.is_file() and files.read_bytes(out, 0, len(page.SIGNATURE)) == page.SIGNATURE
    ):
        raise UserError(f"{out} exists and is not a report; choose another --out.")


def _named(paths: Sequence[Path]) -> dict[str, Path]:
    """Each run once, under the shortest end of its path that tells it from the others."""
    whole = {tuple(str(p if files.is_remote(p) else p.resolve()).split("/")): p for p in paths}

    def name(parts: tuple[str, ...]) -> str:
        length = 1
        while sum(other[-length:] == parts[-length:] for other in whole) > 1:
            length += 1
        return "/".join(parts[-length:])

    return {name(parts): path for parts, path in whole.items()}
