"""One fine-tuning job, which both sides of the downstream benchmark run."""

from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    model: str
    data: Path
    set: str
    epochs: int
    rate: float
    length: int
    seed: int
    out: Path
