"""Tokenizing a long text with the very tokenizer that we export, but each chunk only once.

A chunk is a stretch that the tokenizer treats alone: the text between spaces, cut further at
characters that it always isolates. Most chunks of a text are repeats.
"""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ernie_jax.corpus import ragged
from ernie_jax.corpus.hashing import Indices, Keys, factorize, kernel, mix
from ernie_jax.corpus.vocabulary import Vocabulary
from ernie_jax.corpus.words import Text
from ernie_jax.errors import UserError

_SPACE, _JOINS, _ALONE = range(3)
_MOST_CACHED = 400_000
_LONGEST_CACHED = 24
_CHUNKS_A_CALL = 256
_PIECE_BYTES = 8  # An id and an offset into the chunk.
_PROBE = "It is one of the tests, isn't it? In 1999 (New York) 北京是首都。他说：“好。” The end."


class PieceEncoder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._cache: dict[str, bytes] = {}
        self._roles: dict[str, int] = {}
        # Some vocabularies let text spell a special piece; it must not pass for one.
        self._as_text = np.full(len(vocabulary.pieces), vocabulary.special["unk"], np.int32)
        self._as_text[vocabulary.ordinary] = vocabulary.ordinary
        if self.encode(Text(_PROBE))[0].tolist() != vocabulary.encode(_PROBE):
            raise UserError("This tokenizer has pieces that span spaces, which is not supported.")

    def encode(self, text: Text) -> tuple[NDArray[np.int32], Indices]:
        """The text's ids, and the character at which each starts."""
        roles = text.table([self._role(character) for character in text.characters], np.uint8)
        starts, ends, keys = _find_chunks(text.codes, roles)
        numbers, firsts = factorize(keys)
        bounds = zip(starts[firsts].tolist(), ends[firsts].tolist(), strict=True)
        encoded = self._look_up([text.string[start:end] for start, end in bounds])
        pieces = np.frombuffer(b"".join(encoded), np.int32).reshape(-1, 2)
        offsets = ragged.offsets_of([len(chunk) // _PIECE_BYTES for chunk in encoded])
        ids, places = _expand(numbers, starts, offsets, pieces)
        return self._as_text[ids], places

    def _role(self, character: str) -> int:
        if character not in self._roles:
            if character.isspace():
                self._roles[character] = _SPACE
            else:
                alone = self._split(f" a{character}a") == self._split(f" a {character} a")
                self._roles[character] = _ALONE if alone else _JOINS
        return self._roles[character]

    def _split(self, text: str) -> list[str]:
        tokenizer = self._vocabulary.tokenizer
        if tokenizer.normalizer:
            text = tokenizer.normalizer.normalize_str(text)
        if not tokenizer.pre_tokenizer:
            return [text]
        return [word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)]

    def _look_up(self, chunks: list[str]) -> list[bytes]:
        encoded = list(map(self._cache.get, chunks))
        missing = [chunk for chunk, found in zip(chunks, encoded, strict=True) if found is None]
        fresh: list[bytes] = []
        for start in range(0, len(missing), _CHUNKS_A_CALL):
            fresh += self._tokenize(missing[start : start + _CHUNKS_A_CALL])
        # Common chunks come early, so a full cache loses little by taking no more.
        short = (
            pair for pair in zip(missing, fresh, strict=True) if len(pair[0]) <= _LONGEST_CACHED
        )
        self._cache.update(itertools.islice(short, _MOST_CACHED - len(self._cache)))
        rest = iter(fresh)
        return [next(rest) if found is None else found for found in encoded]

    def _tokenize(self, chunks: Sequence[str]) -> list[bytes]:
        """Many chunks in one call, which costs far less than a call for each."""
        result = self._vocabulary.tokenizer.encode(" " + " ".join(chunks), add_special_tokens=False)
        spaces = ragged.offsets_of([len(chunk) + 1 for chunk in chunks])
        places = np.array([start for start, _ in result.offsets], np.int64)
        owners = np.searchsorted(spaces, places, "right") - 1
        within = np.maximum(places - spaces[owners] - 1, 0)
        packed = np.stack([np.array(result.ids, np.int64), within], 1).astype(np.int32).tobytes()
        bounds = (_PIECE_BYTES * np.searchsorted(owners, np.arange(len(spaces)))).tolist()
        return [packed[start:end] for start, end in itertools.pairwise(bounds)]


@lru_cache(maxsize=1)
def encoder_for(vocabulary: Vocabulary) -> PieceEncoder:
    """One encoder a process, so that its cache outlives a shard."""
    return PieceEncoder(vocabulary)


@kernel
def _find_chunks(
    codes: NDArray[np.uint32], roles: NDArray[np.uint8]
) -> tuple[Indices, Indices, Keys]:
    size = len(codes)
    starts, ends = np.empty(size, np.int64), np.empty(size, np.int64)
    keys = np.empty(size, np.uint64)
    count = i = 0
    while i < size:
        role, start, key = roles[codes[i]], i, np.uint64(codes[i])
        i += 1
        if role == _SPACE:
            continue
        while role == _JOINS and i < size and roles[codes[i]] == _JOINS:
            key = mix(key, np.uint64(codes[i]))
            i += 1
        starts[count], ends[count], keys[count] = start, i, mix(key, np.uint64(0))
        count += 1
    return starts[:count], ends[:count], keys[:count]


@kernel
def _expand(
    chunks: Indices, starts: Indices, offsets: Indices, pieces: NDArray[np.int32]
) -> tuple[NDArray[np.int32], Indices]:
    total = 0
    for chunk in chunks:
        total += offsets[chunk + 1] - offsets[chunk]
    ids, places = np.empty(total, np.int32), np.empty(total, np.int64)
    done = 0
    for i, chunk in enumerate(chunks):
        for piece in range(offsets[chunk], offsets[chunk + 1]):
            ids[done], places[done] = pieces[piece, 0], starts[i] + pieces[piece, 1]
            done += 1
    return ids, places
