"""The sizes, data and timing that both sides of the methods' benchmark share."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Result, spread
from ernie_jax.adapt.labelled import LabelledData

PROMPT, TASKS, EXAMPLES, BEAMS, WRITTEN = 20, 5, 4, 4, 32
WARMING = 3


class Job(NamedTuple):
    model: str
    corpus: str
    data: Path
    steps: int
    batch: int
    length: int
    sources: int

    def examples(self, name: str) -> LabelledData:
        train, dev = (next((self.data / name).glob(f"{s}.*")) for s in ("train", "dev"))
        return LabelledData.read(train, dev, None, (), None, "utf-8")

    def distinct_sources(self) -> list[str]:
        return list(dict.fromkeys(e.texts[0] for e in self.examples("e2e").train))[: self.sources]


def timed(run: Any, texts: Sequence[str]) -> Result:
    """Sources a second: in a first run, which compiles, and in three more."""
    times = [time.perf_counter()]
    for _ in range(4):
        run()
        times.append(time.perf_counter())
    first, *later = (len(texts) / np.diff(times)).tolist()
    return spread(later) | {"with_compiling": first}
