"""Running each contestant in a process of its own, and reporting what it measured."""

import json
import multiprocessing
import os
import platform
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

Result = dict[str, Any]


def apart(function: Callable[..., Any], *arguments: Any, cores: int | None = None) -> Any:
    """Calls `function` in a fresh process, so that it has the device's memory to itself."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        os.sched_setaffinity(0, allowed)


def spread(values: Sequence[float]) -> Result:
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}


def throughput(tokens: Sequence[int], seconds: Sequence[float], parts: int = 3) -> Result:
    """Tokens a second over the whole stretch, and the range over its thirds."""
    cuts = [slice(n * len(tokens) // parts, (n + 1) * len(tokens) // parts) for n in range(parts)]
    rates = [sum(tokens[cut]) / sum(seconds[cut]) for cut in cuts]
    return {"tokens_per_second": sum(tokens) / sum(seconds), "low": min(rates), "high": max(rates)}


class Report:
    """Prints each result as it comes, and appends it to a JSON Lines file if there is one."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        versions = {n: metadata.version(n) for n in ("jax", "torch", "transformers", "tokenizers")}
        self("machine", {"python": platform.python_version(), "cores": os.cpu_count(), **versions})

    def __call__(self, name: str, result: Result) -> Result:
        shown = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in result.items())
        print(f"{name}:", *shown, flush=True)
        if self._path:
            with self._path.open("a") as file:
                print(json.dumps({"name": name, **result}), file=file)
        return result
