"""Fast tokenization of long texts: the exported tokenizer encodes each distinct chunk once.

A chunk is a span that the tokenizer encodes independently: a word with the white space before it,
split at characters that it always isolates. Most chunks of a text are repeats. If a token can
span words, as an added "heart failure" does, a chunk is a whole document.
"""

import itertools
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ernie_jax.corpus import ragged
from ernie_jax.corpus.annotate.words import Text
from ernie_jax.corpus.hashing import Indices, Keys, factorize, kernel, mix
from ernie_jax.corpus.store.vocabulary import Vocabulary

_SPACE, _JOINS, _ISOLATED = range(3)
_MAX_CACHE_ENTRIES = 400_000
_MAX_CACHED_LEN = 24
_CHUNKS_PER_CALL = 256
_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3002)])  # The last is U+3000.
_TOKEN_BYTES = 8  # An id and an offset into the chunk.
_PROBE = (
    "It is one of the tests, isn't it?  In 1999 (New York)\n北京是首都。他说：“好。” "
    "The end.\n\n\tAnd \n   more"
)


class ChunkEncoder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._cache: dict[str, bytes] = {}
        self._roles: dict[str, int] = {}
        # In some vocabularies plain text can spell a special token; map those ids to [UNK].
        self._as_text = np.arange(len(vocabulary.pieces), dtype=np.int32)
        self._as_text[list(vocabulary.special.values())] = vocabulary.special["unk"]
        self._by_word = not any(
            token.rstrip or (token.content.strip() and any(map(str.isspace, token.content)))
            for token in vocabulary.added
        )
        probe = self.spaced(_PROBE)
        ids, _ = self.encode(Text(probe + "\n"), np.array([0, len(probe) + 1]))
        if ids.tolist() != vocabulary.encode(probe):
            self._by_word = False
            self._roles.clear()

    def spaced(self, sentence: str) -> str:
        """Returns the sentence with its white space as the corpus stores it."""
        if not self._vocabulary.single_spaced:
            return sentence
        # Most sentences are single-spaced already, and checking is much faster than splitting.
        if sentence.isprintable() and "  " not in sentence and not sentence.startswith(" "):
            return sentence
        return " ".join(sentence.split()) + " " * sentence[-1:].isspace()

    def encode(self, text: Text, documents: Indices) -> tuple[NDArray[np.int32], Indices]:
        """Returns the text's token ids, and the character offset at which each token starts.

        `documents` holds each document's first character, then the end of the last. A document
        ends in one white-space character, which only separates it from the next.
        """
        roles = text.table([self._role(character) for character in text.characters], np.uint8)
        starts, ends, keys = _find_chunks(text.codes, roles, documents)
        chunk_ids, firsts = factorize(keys)
        bounds = zip(starts[firsts].tolist(), ends[firsts].tolist(), strict=True)
        encoded = self._look_up([text.string[start:end] for start, end in bounds])
        tokens = np.frombuffer(b"".join(encoded), np.int32).reshape(-1, 2)
        offsets = ragged.offsets_of([len(chunk) // _TOKEN_BYTES for chunk in encoded])
        ids, char_starts = _expand(chunk_ids, starts, offsets, tokens)
        return self._as_text[ids], char_starts

    def _role(self, character: str) -> int:
        if character not in self._roles:
            role = _JOINS
            if self._by_word and character.isspace():
                # BERT deletes some of what Python calls white space.
                role = _SPACE if len(self._split(f"a{character}a")) > 1 else _JOINS
            # An added token may hold any character, as "covid-19" does.
            elif self._by_word and not self._vocabulary.added:
                alone = self._split(f" a{character}a") == self._split(f" a {character} a")
                role = _ISOLATED if alone else _JOINS
            self._roles[character] = role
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
        missing = [chunk for chunk, cached in zip(chunks, encoded, strict=True) if cached is None]
        fresh: list[bytes] = []
        for start in range(0, len(missing), _CHUNKS_PER_CALL):
            fresh += self._tokenize(missing[start : start + _CHUNKS_PER_CALL])
        # Frequent chunks appear early, so a full cache loses little by admitting no more.
        short = (
            pair for pair in zip(missing, fresh, strict=True) if len(pair[0]) <= _MAX_CACHED_LEN
        )
        self._cache.update(itertools.islice(short, _MAX_CACHE_ENTRIES - len(self._cache)))
        rest = iter(fresh)
        return [next(rest) if cached is None else cached for cached in encoded]

    def _tokenize(self, chunks: Sequence[str]) -> list[bytes]:
        """Encodes many chunks in one call, which is much faster than a call for each."""
        result = self._vocabulary.tokenizer.encode(
            chunks, is_pretokenized=True, add_special_tokens=False
        )
        owners = np.array(result.word_ids, np.int64)
        origins = ragged.offsets_of(list(map(len, chunks)))[owners]
        spans = np.fromiter(itertools.chain.from_iterable(result.offsets), np.int64).reshape(-1, 2)
        codes = np.frombuffer("".join(chunks).encode("utf-32-le"), np.uint32)
        within = _token_starts(codes, spans + origins[:, None]) - origins
        packed = np.stack([np.array(result.ids, np.int64), within], 1).astype(np.int32).tobytes()
        bounds = (_TOKEN_BYTES * np.searchsorted(owners, np.arange(len(chunks) + 1))).tolist()
        return [packed[start:end] for start, end in itertools.pairwise(bounds)]


@lru_cache(maxsize=1)
def encoder_for(vocabulary: Vocabulary) -> ChunkEncoder:
    """Returns the process's shared encoder, so that its cache is reused across shards."""
    return ChunkEncoder(vocabulary)


def _token_starts(codes: NDArray[np.uint32], spans: Indices) -> Indices:
    """Returns each token's offset. A leading space belongs to its word; a newline does not."""
    non_space = np.append(np.flatnonzero(~_IS_SPACE.take(codes, mode="clip")), len(codes))
    starts, ends = spans.T
    word = non_space[np.searchsorted(non_space, starts)]
    opens = (word == starts + 1) & (codes.take(starts, mode="clip") == ord(" "))
    return np.where(opens | (word < ends), word, starts)


@kernel
def _find_chunks(
    codes: NDArray[np.uint32], roles: NDArray[np.uint8], documents: Indices
) -> tuple[Indices, Indices, Keys]:
    size = len(codes)
    starts, ends = np.empty(size, np.int64), np.empty(size, np.int64)
    keys = np.empty(size, np.uint64)
    count = 0
    for document in range(len(documents) - 1):
        i, end = documents[document], documents[document + 1] - 1
        while i < end:
            start, key, role = i, np.uint64(0), _SPACE
            while i < end and (role == _SPACE or role == _JOINS == roles[codes[i]]):
                role, key = roles[codes[i]], mix(key, np.uint64(codes[i]))
                i += 1
            starts[count], ends[count], keys[count] = start, i, key
            count += 1
    return starts[:count], ends[:count], keys[:count]


@kernel
def _expand(
    chunks: Indices, starts: Indices, offsets: Indices, tokens: NDArray[np.int32]
) -> tuple[NDArray[np.int32], Indices]:
    total = 0
    for chunk in chunks:
        total += offsets[chunk + 1] - offsets[chunk]
    ids, char_starts = np.empty(total, np.int32), np.empty(total, np.int64)
    count = 0
    for i, chunk in enumerate(chunks):
        for token in range(offsets[chunk], offsets[chunk + 1]):
            ids[count], char_starts[count] = tokens[token, 0], starts[i] + tokens[token, 1]
            count += 1
    return ids, char_starts
