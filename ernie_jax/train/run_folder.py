"""A run on disk: what defines it, and where its files lie."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ernie_jax import files
from ernie_jax.corpus.vocabulary import Vocabulary
from ernie_jax.data.schema import Head
from ernie_jax.errors import UserError
from ernie_jax.model.config import EncoderConfig
from ernie_jax.train.stages import Stages

VERSION = 1
MANIFEST = "run.json"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return files.read_manifest(self.path / MANIFEST, "run", VERSION)

    @property
    def encoder(self) -> EncoderConfig:
        return EncoderConfig(**self.manifest["encoder"])

    @property
    def heads(self) -> list[Head]:
        return [Head(**head) for head in self.manifest["heads"].values()]

    @property
    def tasks(self) -> list[str]:
        """A task's place here is its id."""
        return list(self.manifest["tasks"])

    @property
    def stages(self) -> Stages:
        return Stages(tuple(self.manifest["stages"]))

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def checkpoint(self, step: int | None) -> Path:
        """The checkpoint of `step`, or the newest. Orbax names one by its step only when whole."""
        steps = sorted(int(p.name) for p in self.checkpoints.glob("*") if p.name.isdecimal())
        if not steps:
            raise UserError(f"{self.path} has no checkpoint yet.")
        if step is not None and step not in steps:
            raise UserError(f"{self.path} has no checkpoint at step {step}; it has {steps}.")
        return self.checkpoints / str(step or steps[-1])

    def masking_task(self, step: int) -> int:
        """The id of the task that trained a vocabulary head most up to `step`."""
        masking = {head.name for head in self.heads if head.level == "vocabulary"}
        steps = self.stages.steps_until(step)

        def rank(task: str) -> tuple[int, int]:
            return steps[task] * bool(masking & set(task.split("+"))), steps[task]

        return self.tasks.index(max(self.tasks, key=rank))

    def begin(self, definition: Mapping[str, Any], vocabulary: Vocabulary) -> None:
        """Starts a run here, or checks that the one here is the same run."""
        manifest = json.loads(json.dumps({"version": VERSION, **definition}))
        if not (self.path / MANIFEST).exists():
            files.require_empty(self.path)
            files.write_json(self.path / MANIFEST, manifest)
        elif changes := list(_differences(self.manifest, manifest)):
            raise UserError(
                f"{self.path} holds a run with another {'; '.join(changes[:3])}. "
                "Repeat its command to resume it, or choose another --out."
            )
        vocabulary.save(self.path)


def _differences(there: Any, here: Any, name: str = "") -> Iterator[str]:
    if isinstance(there, dict) and isinstance(here, dict):
        for key in there | here:
            yield from _differences(there.get(key), here.get(key), f"{name}.{key}".lstrip("."))
    elif there != here:
        is_short = len(f"{there}{here}") < 50
        yield f"{name} ({there} there, {here} here)" if is_short else name
