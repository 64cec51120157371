"""What the experiments share: jobs that are not run twice, workers, and tables of means."""

import multiprocessing
import os
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from ernie_jax.io import files

Scores = Mapping[str, Sequence[float]]  # By column, a value for each seed.


def kept(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        files.write_json(path, compute())
    return files.read_json(path)


def workers_for(out: Path, settings: Mapping[str, Any], count: int) -> ProcessPoolExecutor:
    """A folder of results is for one choice of `settings`."""
    ours = {name: str(value) for name, value in settings.items()}
    if (there := kept(out / "lab.json", lambda: ours)) != ours:
        raise SystemExit(f"{out} holds results for other settings: {there}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The workers share a GPU.
    context, cores = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))
    shares = context.SimpleQueue()
    for worker in range(count):
        shares.put(cores[worker::count] or cores)
    return ProcessPoolExecutor(count, context, _take_cores, (shares,))


def _take_cores(shares: Any) -> None:
    """Workers whose threads compete for the same cores waste much of their time."""
    os.sched_setaffinity(0, shares.get())


def overall(scores: Scores) -> list[float]:
    return [statistics.mean(by_column) for by_column in zip(*scores.values(), strict=True)]


def tabulate(
    title: str, results: Mapping[str, Scores], with_mean: bool = True, digits: int = 1
) -> None:
    """Each cell is a mean over seeds, with their standard deviation."""

    def row(cells: Iterable[str]) -> None:
        print("|", " | ".join(cells), "|", flush=True)

    def cell(values: Sequence[float]) -> str:
        spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.{digits}f}{spread}"

    print(f"\n{title}\n")
    row(["", *next(iter(results.values())), *["mean"] * with_mean])
    for name, scores in results.items():
        row([name, *map(cell, [*scores.values(), *([overall(scores)] if with_mean else [])])])
