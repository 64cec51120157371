"""FOP-guided: decoding is biased towards the next few words of a retrieved reply."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ernie_jax.adapt.dialogue.words import normal
from ernie_jax.adapt.generation.decoding import Pointers, RowIndices
from ernie_jax.adapt.generation.selection import Logits
from ernie_jax.adapt.windows import WindowTokenizer
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.errors import UserError, require
from ernie_jax.io import files, lines
from ernie_jax.io.text import HAN

_WITHIN_A_WORD = re.compile(f"[^\\W{HAN}]{{2}}")


class Guides(NamedTuple):
    token_ids: Int[Any, "rows longest"]
    windows: Int[Any, "rows pointers window"]  # The positions that each pointer boosts, or -1.

    @classmethod
    def of(
        cls, replies: Sequence[str], tokenizer: WindowTokenizer, longest: int, window: int
    ) -> "Guides":
        """Builds guides that boost each word's first token, and then its other tokens in order."""
        token_ids = np.zeros((len(replies), longest), np.int32)
        windows = np.full((len(replies), longest + 1, window), -1, np.int32)
        for row, (ids, offsets) in enumerate(tokenizer.encode(replies)):
            token_ids[row, : len(ids)] = ids = ids[:longest]
            starts = [
                at
                for at, start in enumerate(offsets[:longest, 0].tolist())
                if not (start and _WITHIN_A_WORD.match(replies[row], start - 1))
            ]
            for at in range(len(ids)):
                following = [n for n in starts if n >= at][:window] if at in starts else [at]
                windows[row, at, : len(following)] = following
        return cls(token_ids, windows)


class GuidedSteering:
    """Implements `Steering` for one batch of guides."""

    def __init__(
        self, guides: Guides, vectors: Float[Any, "vocab width"], stems: Any, strength: float
    ) -> None:
        self._guides, self._stems, self._strength = guides, jnp.asarray(stems), strength
        normed = vectors / jnp.maximum(1e-9, jnp.linalg.norm(vectors, axis=1, keepdims=True))
        cosines = jnp.maximum(0, normed[guides.token_ids] @ normed.T) ** 2
        # A token without a vector is still similar to itself.
        self._cosines = jnp.where(
            guides.token_ids[..., None] == jnp.arange(len(normed)), 1, cosines
        )

    def boosts(self, rows: RowIndices, pointers: Pointers) -> Logits:
        positions = self._guides.windows[rows, pointers]
        weights = (positions >= 0) * 0.5 ** jnp.arange(positions.shape[-1])
        cosines = self._cosines[rows[..., None], positions]
        boosts: Logits = self._strength * jnp.einsum("rbw,rbwp->rbp", weights, cosines)
        return boosts

    def moved(self, rows: RowIndices, pointers: Pointers, tokens: Array) -> Pointers:
        """Moves each pointer past the first word in its window with the new token's stem."""
        positions = self._guides.windows[rows, pointers]
        wanted = self._stems[self._guides.token_ids[rows[..., None], positions]]
        hits = (positions >= 0) & (wanted == self._stems[tokens][..., None])
        first = jnp.take_along_axis(positions, hits.argmax(-1, keepdims=True), -1)[..., 0]
        return jnp.where(hits.any(-1), first + 1, pointers)


def spellings(vocabulary: Vocabulary) -> list[str]:
    single_ids = [[id] for id in range(len(vocabulary.pieces))]
    return [text.strip().lower() for text in vocabulary.tokenizer.decode_batch(single_ids)]


def stem_ids(words: Sequence[str]) -> np.ndarray:
    return np.unique([normal(s) if s.isalpha() else s for s in words], return_inverse=True)[1]


def read_vectors(name: str | Path, words: Sequence[str], rows: int) -> np.ndarray:
    """Reads vectors in GloVe's or word2vec's text format. A token that is absent gets zeros."""
    path, wanted, by_word = files.existing_file(name), set(words), dict[str, list[float]]()
    for number, line in enumerate(lines.read_lines(path, "utf-8"), 1):
        word, *values = line.split() or [""]
        if word.lower() in wanted and len(values) > 1 and word.lower() not in by_word:
            try:
                by_word[word.lower()] = list(map(float, values))
            except ValueError:
                raise UserError(f"{name}, line {number}: expected a word, then numbers.") from None
    widths = set(map(len, by_word.values()))
    require(len(widths) == 1, f"{name} must give some of the model's words vectors of one length.")
    vectors = np.zeros((rows, *widths), np.float32)
    for id, word in enumerate(words):
        vectors[id] = by_word.get(word, 0)
    return vectors
