"""`report`: draws runs on one HTML page."""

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
    """Writes one self-contained HTML page that compares pre-training runs.

    The page shows each run's schedule, held-out scores, forgetting and throughput.

    Args:
        runs: The folder of one run, or of several. A run need not have finished.
        out: The file to write, by default `report.html`. Only an earlier report is replaced.
        quiet: Whether to print nothing.

    Returns:
        The path of the page.

    Raises:
        UserError: If a folder is not a pre-training run, or `out` exists and is not a report.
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
    """Names each distinct run by the shortest end of its path that no other run shares."""
    by_parts = {tuple(str(p if files.is_remote(p) else p.resolve()).split("/")): p for p in paths}

    def name(parts: tuple[str, ...]) -> str:
        length = 1
        while sum(other[-length:] == parts[-length:] for other in by_parts) > 1:
            length += 1
        return "/".join(parts[-length:])

    return {name(parts): path for parts, path in by_parts.items()}
