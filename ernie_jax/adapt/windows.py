"""Tokenizing texts into windows: token sequences that are short enough for the encoder."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.errors import UserError
from ernie_jax.io.text import HAN

WORD = re.compile(f"[^\\W{HAN}]+|\\S")  # A word, a punctuation mark or a Chinese character.
# Text beyond this many characters per token would be truncated anyway, so it is not tokenized.
_MAX_TOKEN_CHARS = 100
_TEXTS_PER_BATCH = 1024
_MIN_TEXT_TOKENS = 8


class Window(NamedTuple):
    example: int
    tokens: list[int]
    first_length: int  # Includes [CLS] and [SEP]. The tokens after it have sentence id 1.
    truncated: bool = False
    label: Any = 0
    # The character span, in its text, of each token of the last part.
    offsets: Any = None
    head_position: int = 0  # The position at which a head reads the window.
    task: int = 0  # The `task` of the window's example.


class TokenizedText(NamedTuple):
    ids: list[int]
    offsets: np.ndarray


@dataclass(frozen=True)
class WindowTokenizer:
    vocabulary: Vocabulary
    length: int

    def reserve(self, tokens: int, what: str) -> "WindowTokenizer":
        """Returns a tokenizer whose windows leave room for this many more tokens."""
        if self.length - tokens < _MIN_TEXT_TOKENS:
            raise UserError(
                f"SEQ_LEN = {self.length} leaves no room for text beside {what}, "
                f"of {tokens:,} tokens."
            )
        return WindowTokenizer(self.vocabulary, self.length - tokens)

    def window(self, example: int, parts: Sequence[list[int]], **fields: Any) -> Window:
        special = self.vocabulary.special
        tokens = [special["cls"]]
        for part in parts:
            tokens += [*part, special["sep"]]
        return Window(example, tokens, len(parts[0]) + 2, **fields)

    def truncate(self, examples: Sequence[Sequence[str]]) -> list[Window]:
        """Returns one window per example. As in transformers, a pair's longer text is cut first."""
        windows = []
        for number, parts in enumerate(
            zip(*map(self.ids, zip(*examples, strict=True)), strict=True)
        ):
            room = self.length - 1 - len(parts)
            if truncated := sum(map(len, parts)) > room:
                parts = _truncate_parts(parts, room)
            windows.append(self.window(number, parts, truncated=truncated))
        return windows

    def ids(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """Returns each text's token ids, or at least enough of them to fill a window."""
        clipped = [text[: _MAX_TOKEN_CHARS * self.length] for text in texts]
        return (
            e.ids for e in _encode_in_batches(self.vocabulary.tokenizer.encode_batch_fast, clipped)
        )

    def encode(self, texts: Sequence[str]) -> list[TokenizedText]:
        """Returns each text's ids and offsets. Repeated texts, like contexts, are encoded once."""
        distinct = list(dict.fromkeys(texts))
        encoded = _encode_in_batches(self.vocabulary.tokenizer.encode_batch, distinct)
        by_text = {
            text: TokenizedText(encoding.ids, np.array(encoding.offsets, np.int32).reshape(-1, 2))
            for text, encoding in zip(distinct, encoded, strict=True)
        }
        return [by_text[text] for text in texts]


def count_truncated(windows: Sequence[Window]) -> int:
    """Counts the truncated examples, each of which may have several windows."""
    return len({window.example for window in windows if window.truncated})


def _encode_in_batches(encode: Any, texts: Sequence[str]) -> Iterator[Any]:
    """Encodes the texts in batches, since the tokenizer's results take much memory."""
    batches = (texts[at : at + _TEXTS_PER_BATCH] for at in range(0, len(texts), _TEXTS_PER_BATCH))
    return itertools.chain.from_iterable(encode(b, add_special_tokens=False) for b in batches)


def _truncate_parts(parts: Sequence[list[int]], room: int) -> tuple[list[int], ...]:
    if len(parts) == 1:
        return (parts[0][:room],)
    first, second = parts
    shorter = min(len(first), len(second), room // 2)
    kept = shorter if len(first) <= len(second) else room - shorter
    return first[:kept], second[: room - kept]
