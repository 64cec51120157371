"""FOP-retrieval: of the nearest logged histories, find the one that leads to most control words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from ernie_jax.adapt.dialogue.logs import Dialogue, Turn
from ernie_jax.adapt.dialogue.words import unsaid
from ernie_jax.errors import require
from ernie_jax.io import files, stored, tensor_files

INDEX, VERSION = "index.safetensors", 1
# The paper searches 1,024 of about 50,000 histories. In a small log, that many are not all near.
_MAX_NEIGHBOURS, _MIN_NEIGHBOURS, _NEAR_FRACTION = 1024, 32, 0.02
# Each dialogue's speakers and texts, then the controlled speaker and the partner.
_Metadata = tuple[list[list[tuple[stored.Name, str]]], stored.Name, stored.Name]


def cuts(dialogues: Sequence[Dialogue], speaker: str) -> Iterator[tuple[Dialogue, Dialogue]]:
    """Yields the dialogue's past and future at each of the speaker's turns."""
    for dialogue in dialogues:
        for at, turn in enumerate(dialogue):
            if turn.speaker == speaker:
                yield dialogue[:at], dialogue[at:]


@dataclass(frozen=True)
class Index:
    keys: np.ndarray  # One for each item of `cuts`.
    dialogues: Sequence[Dialogue]
    speaker: str
    partner: str

    def write(self, folder: Path) -> None:
        dialogues = [list(map(list, dialogue)) for dialogue in self.dialogues]
        metadata = dialogues, self.speaker, self.partner
        tensor_files.write(folder / INDEX, {"dialogue": self.keys}, metadata, VERSION)

    @classmethod
    def read(cls, folder: Path) -> Self:
        advice = files.suggest_path(folder) if not folder.exists() else ""
        absent = f"{folder} was not made by dialogue train, or that has not finished.{advice}"
        require(files.is_file(path := folder / INDEX), absent)
        keys, (turns, speaker, partner) = tensor_files.read(path, "dialogue", VERSION, _Metadata)
        dialogues = [tuple(map(Turn._make, dialogue)) for dialogue in turns]
        if not 0 < len(keys) == sum(1 for _ in cuts(dialogues, speaker)):
            raise stored.invalid_file(
                path, f"Expected a key for each turn of {speaker} - at `dialogue`"
            )
        return cls(keys, dialogues, speaker, partner)

    def reply(self, key: np.ndarray, words: Sequence[str], neighbours: int | None) -> str:
        """Returns the first turn of the future with most `words`. Ties go to the nearer past."""
        default = np.clip(round(_NEAR_FRACTION * len(self.keys)), _MIN_NEIGHBOURS, _MAX_NEIGHBOURS)
        distances = self._squared_norms - self.keys @ (2 * key)
        nearest = np.argsort(distances, kind="stable")[: neighbours or default]
        futures = (self._futures[n] for n in nearest)
        return min(futures, key=lambda turns: len(unsaid(words, *turns)))[0]

    @cached_property
    def _squared_norms(self) -> np.ndarray:
        return np.asarray(np.square(self.keys).sum(1))

    @cached_property
    def _futures(self) -> list[list[str]]:
        return [said_by(future, self.speaker) for _, future in cuts(self.dialogues, self.speaker)]


def said_by(turns: Sequence[Turn], speaker: str) -> list[str]:
    return [turn.text for turn in turns if turn.speaker == speaker]
