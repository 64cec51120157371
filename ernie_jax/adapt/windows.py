"""Texts as windows: stretches of pieces that are short enough for the encoder."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.errors import UserError
from ernie_jax.io.text import HAN

WORD = re.compile(f"[^\\W{HAN}]+|\\S")  # Or a sign, or a Chinese character.
# Text past this many characters a piece would be cut off anyway, and is not tokenized.
_LONGEST_PIECE = 100
_TEXTS_A_CALL = 1024
_LEAST_TEXT = 8


class Window(NamedTuple):
    example: int
    tokens: list[int]
    first_length: int  # With its [CLS] and [SEP]. The tokens after it have sentence id 1.
    truncated: bool = False
    label: Any = 0
    # For the pieces before the last [SEP], where each starts and ends in its text.
    offsets: Any = None
    reads: int = 0  # The position at which a head reads the window.
    task: int = 0  # Its example's.


class Pieces(NamedTuple):
    ids: list[int]
    offsets: np.ndarray


@dataclass(frozen=True)
class WindowTokenizer:
    vocabulary: Vocabulary
    length: int

    def reserve(self, tokens: int, what: str) -> "WindowTokenizer":
        """One whose windows leave room for more tokens."""
        if self.length - tokens < _LEAST_TEXT:
            raise UserError(
                f"SEQ_LEN = {self.length} leaves no room for text beside {what}, "
                f"of {tokens:,} tokens."
            )
        return WindowTokenizer(self.vocabulary, self.length - tokens)

    def window(self, example: int, parts: Sequence[list[int]], **more: Any) -> Window:
        special = self.vocabulary.special
        tokens = [special["cls"]]
        for part in parts:
            tokens += [*part, special["sep"]]
        return Window(example, tokens, len(parts[0]) + 2, **more)

    def truncate(self, examples: Sequence[Sequence[str]]) -> list[Window]:
        """One window an example. A pair is cut as transformers cuts it: the longer text first."""
        windows = []
        for number, parts in enumerate(
            zip(*map(self.ids, zip(*examples, strict=True)), strict=True)
        ):
            room = self.length - 1 - len(parts)
            if truncated := sum(map(len, parts)) > room:
                parts = _cut(parts, room)
            windows.append(self.window(number, parts, truncated=truncated))
        return windows

    def ids(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """Enough of each text's pieces to fill a window."""
        clipped = [text[: _LONGEST_PIECE * self.length] for text in texts]
        return (
            each.ids for each in _in_calls(self.vocabulary.tokenizer.encode_batch_fast, clipped)
        )

    def pieces(self, texts: Sequence[str]) -> list[Pieces]:
        """All of each text's pieces. A text that repeats, as contexts do, is tokenized once."""
        distinct = list(dict.fromkeys(texts))
        encoded = _in_calls(self.vocabulary.tokenizer.encode_batch, distinct)
        found = {
            text: Pieces(each.ids, np.array(each.offsets, np.int32).reshape(-1, 2))
            for text, each in zip(distinct, encoded, strict=True)
        }
        return [found[text] for text in texts]


def count_truncated(windows: Sequence[Window]) -> int:
    """In examples, each of which may have several windows."""
    return len({window.example for window in windows if window.truncated})


def _in_calls(encode: Any, texts: Sequence[str]) -> Iterator[Any]:
    """The tokenizer's results are large, so few are kept at a time."""
    calls = (texts[at : at + _TEXTS_A_CALL] for at in range(0, len(texts), _TEXTS_A_CALL))
    return itertools.chain.from_iterable(encode(some, add_special_tokens=False) for some in calls)


def _cut(parts: Sequence[list[int]], room: int) -> tuple[list[int], ...]:
    if len(parts) == 1:
        return (parts[0][:room],)
    first, second = parts
    shorter = min(len(first), len(second), room // 2)
    kept = shorter if len(first) <= len(second) else room - shorter
    return first[:kept], second[: room - kept]
