"""FOP-guided: decoding is drawn towards the next few words of a retrieved reply."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ernie_jax.adapt.dialogue.words import normal
from ernie_jax.adapt.generation.decoding import Places, Pointers
from ernie_jax.adapt.generation.selection import Logits
from ernie_jax.adapt.windows import WindowTokenizer
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.errors import UserError, require
from ernie_jax.io import files, lines
from ernie_jax.io.text import HAN

_WITHIN_A_WORD = re.compile(f"[^\\W{HAN}]{{2}}")


class Guides(NamedTuple):
    pieces: Int[Any, "rows longest"]
    windows: Int[Any, "rows pointers window"]  # The places that each pointer boosts, or -1.

    @classmethod
    def of(
        cls, replies: Sequence[str], tokenizer: WindowTokenizer, longest: int, window: int
    ) -> "Guides":
        """A word's first piece stands for it. Once that is written, its others come in order."""
        pieces = np.zeros((len(replies), longest), np.int32)
        windows = np.full((len(replies), longest + 1, window), -1, np.int32)
        for row, (ids, offsets) in enumerate(tokenizer.pieces(replies)):
            pieces[row, : len(ids)] = ids = ids[:longest]
            firsts = [
                at
                for at, start in enumerate(offsets[:longest, 0].tolist())
                if not (start and _WITHIN_A_WORD.match(replies[row], start - 1))
            ]
            for at in range(len(ids)):
                following = [n for n in firsts if n >= at][:window] if at in firsts else [at]
                windows[row, at, : len(following)] = following
        return cls(pieces, windows)


class Guiding:
    """A `Steering`, for one batch."""

    def __init__(
        self, guides: Guides, vectors: Float[Any, "pieces width"], stems: Any, strength: float
    ) -> None:
        self._guides, self._stems, self._strength = guides, jnp.asarray(stems), strength
        units = vectors / jnp.maximum(1e-9, jnp.linalg.norm(vectors, axis=1, keepdims=True))
        likeness = jnp.maximum(0, units[guides.pieces] @ units.T) ** 2
        # A piece without a vector is still like itself.
        self._likeness = jnp.where(guides.pieces[..., None] == jnp.arange(len(units)), 1, likeness)

    def boosts(self, rows: Places, pointers: Pointers) -> Logits:
        places = self._guides.windows[rows, pointers]
        weights = (places >= 0) * 0.5 ** jnp.arange(places.shape[-1])
        likeness = self._likeness[rows[..., None], places]
        boosts: Logits = self._strength * jnp.einsum("rbw,rbwp->rbp", weights, likeness)
        return boosts

    def moved(self, rows: Places, pointers: Pointers, tokens: Array) -> Pointers:
        """To just past the first word of the window that has the new piece's stem."""
        places = self._guides.windows[rows, pointers]
        wanted = self._stems[self._guides.pieces[rows[..., None], places]]
        hits = (places >= 0) & (wanted == self._stems[tokens][..., None])
        first = jnp.take_along_axis(places, hits.argmax(-1, keepdims=True), -1)[..., 0]
        return jnp.where(hits.any(-1), first + 1, pointers)


def spellings(vocabulary: Vocabulary) -> list[str]:
    each = [[id] for id in range(len(vocabulary.pieces))]
    return [text.strip().lower() for text in vocabulary.tokenizer.decode_batch(each)]


def stem_ids(spelt: Sequence[str]) -> np.ndarray:
    return np.unique([normal(s) if s.isalpha() else s for s in spelt], return_inverse=True)[1]


def read_vectors(name: str | Path, spelt: Sequence[str], rows: int) -> np.ndarray:
    """From GloVe's or word2vec's text format. A piece that is not a word there has zeros."""
    path, wanted, found = files.existing_file(name), set(spelt), dict[str, list[float]]()
    for number, line in enumerate(lines.read_lines(path, "utf-8"), 1):
        word, *values = line.split() or [""]
        if word.lower() in wanted and len(values) > 1 and word.lower() not in found:
            try:
                found[word.lower()] = list(map(float, values))
            except ValueError:
                raise UserError(f"{name}, line {number}: expected a word, then numbers.") from None
    widths = set(map(len, found.values()))
    require(len(widths) == 1, f"{name} must give some of the model's words vectors of one length.")
    vectors = np.zeros((rows, *widths), np.float32)
    for id, word in enumerate(spelt):
        vectors[id] = found.get(word, 0)
    return vectors
