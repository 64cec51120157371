"""A run's folder: the manifest that defines the run, and the paths of its files."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.data.schema import Head
from ernie_jax.errors import UserError
from ernie_jax.io import files, folders, stored
from ernie_jax.model.config import EncoderConfig
from ernie_jax.train.stages import Stages
from ernie_jax.train.storage import config_record
from ernie_jax.train.storage.schema import Decisions, checked

VERSION = 2
MANIFEST = "run.json"

_CHECKPOINT = re.compile(r"\d+(\.orbax-checkpoint-tmp.*|\.removed)?")
# TensorStore takes a backslash for a slash, keeps ".__lock" for itself, and reads only UTF-8.
_UNUSABLE_PATH = re.compile(r"\\|\.__lock(/|$)|[\udc80-\udcff]")
_DECISIONS = "decisions.json"
_COMMITTED = "commit_success.txt"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @cached_property
    def manifest(self) -> dict[str, Any]:
        path = self.path / MANIFEST
        return checked(files.read_manifest(path, "run", VERSION), path)

    @property
    def encoder(self) -> EncoderConfig:
        return EncoderConfig(**self.manifest["encoder"])

    @property
    def heads(self) -> list[Head]:
        return [Head(**head) for head in self.manifest["heads"].values()]

    @property
    def tasks(self) -> list[str]:
        """The run's tasks, in the order of their ids."""
        return list(self.manifest["tasks"])

    @property
    def stages(self) -> Stages:
        return Stages(tuple(self.manifest["stages"]), self.cuts())

    def cuts(self) -> tuple[int, ...]:
        """Returns the steps after which a stage was ended early."""
        path = self.path / _DECISIONS
        return tuple(stored.read(path, Decisions)["stage_ends"]) if path.exists() else ()

    def store_cuts(self, cuts: Sequence[int]) -> None:
        files.write_json(self.path / _DECISIONS, {"stage_ends": cuts})

    @property
    def init(self) -> dict[str, Any]:
        """What the run records of the model that it started from, if any."""
        return self.manifest.get("init") or {}

    def steps_by_task(self, step: int) -> Counter[str]:
        """Counts each task's steps up to `step`, with those of any run that this one extends."""
        return self.stages.steps_until(step) + Counter(self.init.get("earlier_steps", {}))

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    def steps(self) -> list[int]:
        """Returns the steps that have a complete checkpoint."""
        return sorted(int(p.name) for p in files.children(self.checkpoints) if _is_complete(p))

    def unfinished_checkpoints(self) -> list[Path]:
        ours = (p for p in files.children(self.checkpoints) if _CHECKPOINT.fullmatch(p.name))
        return [path for path in ours if not _is_complete(path)]

    def remove_checkpoint(self, step: int) -> None:
        """Removes a checkpoint, after first marking it as incomplete in one atomic operation."""
        path = self.checkpoints / str(step)
        if files.is_remote(path):
            files.remove(path / _COMMITTED)
        else:
            path = path.rename(path.with_name(f"{step}.removed"))
        files.remove(path)

    def checkpoint(self, step: int | None) -> Path:
        """Returns the path of the checkpoint of `step`, or of the newest."""
        self._require_usable_path()
        steps = self.steps()
        if not steps:
            raise UserError(f"{self.path} has no checkpoint yet.")
        if step is not None and step not in steps:
            raise UserError(f"{self.path} has no checkpoint at step {step}; it has {steps}.")
        return self.checkpoints / str(step or steps[-1])

    def masking_task(self, step: int) -> int:
        """Returns the id of the task that trained a vocabulary head most, up to `step`."""
        masking = {head.name for head in self.heads if head.level == "vocabulary"}
        masking = masking or {head.name for head in self.heads if head.predicts_tokens}
        steps = self.steps_by_task(step)

        def rank(task: str) -> tuple[int, int]:
            return steps[task] * bool(masking & set(task.split("+"))), steps[task]

        return self.tasks.index(max(self.tasks, key=rank))

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).exists()

    def require_writable(self) -> None:
        """Refuses a folder that holds anything but a run."""
        self._require_usable_path()
        if not self.exists:
            folders.require_empty(self.path)

    def _require_usable_path(self) -> None:
        whole = str(self.path) if files.is_remote(self.path) else self.path.resolve().as_posix()
        if _UNUSABLE_PATH.search(whole):
            raise UserError(
                f"{whole}: checkpoints cannot lie in a path with a backslash, a name that ends in "
                ".__lock, or bytes that are not UTF-8. Rename that folder, or choose another."
            )

    def begin(self, definition: Mapping[str, Any], vocabulary: Vocabulary, config: str) -> None:
        """Starts a run here, or checks that the one here is the same run."""
        if not self.exists:
            folders.require_empty(self.path)
            manifest = json.loads(json.dumps({"version": VERSION, **definition}))
            files.write_json(self.path / MANIFEST, checked(manifest, self.path / MANIFEST))
        if changes := differences(self.manifest, {"version": VERSION, **definition}):
            raise self.mismatch(f"another {changes}")
        files.remove_partial(self.path)
        vocabulary.save(self.path)
        config_record.keep(self.path, config)

    def lost_scores(self) -> UserError:
        return UserError(
            f"{self.metrics} has lost its scores. Restore it, or choose another --out."
        )

    def mismatch(self, what: str) -> UserError:
        advice = "Repeat its command to resume it, or choose another --out."
        return UserError(f"{self.path} holds a run with {what}. {advice}")


def differences(there: Any, here: Any) -> str:
    """Describes the first few differences between two runs' definitions."""
    return "; ".join(list(_differences(*json.loads(json.dumps([there, here]))))[:3])


def _is_complete(checkpoint: Path) -> bool:
    """Whether it is complete. On disk Orbax then renames it, and in a bucket it adds a file."""
    return checkpoint.name.isdecimal() and (
        not files.is_remote(checkpoint) or (checkpoint / _COMMITTED).exists()
    )


def _differences(there: Any, here: Any, name: str = "") -> Iterator[str]:
    if isinstance(there, dict) and isinstance(here, dict):
        for key in there | here:
            yield from _differences(there.get(key), here.get(key), f"{name}.{key}".lstrip("."))
    elif there != here:
        is_short = len(f"{there}{here}") < 50
        yield f"{name} ({there} there, {here} here)" if is_short else name
