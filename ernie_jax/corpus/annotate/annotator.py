"""Turning documents into a shard, using only them and what was fitted on the corpus sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from ernie_jax.corpus import ragged
from ernie_jax.corpus.annotate import discourse, relevance
from ernie_jax.corpus.annotate.entities import EntityFinder
from ernie_jax.corpus.annotate.marks import token_flags
from ernie_jax.corpus.annotate.sentences import split_paragraphs
from ernie_jax.corpus.annotate.words import Text
from ernie_jax.corpus.documents import Document
from ernie_jax.corpus.hashing import Indices, Keys, key_of
from ernie_jax.corpus.shard import Shard
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.corpus.tokenize.chunk_encoder import encoder_for

_SENTENCES_IN_LEAD = 2
_NO_PAIRS = np.empty((0, 5), np.int64)


@dataclass(frozen=True)
class Fitted:
    """The state that is fitted once on a sample of the corpus, and shared by all shards."""

    vocabulary: Vocabulary
    phrases: Keys
    marker_rates: NDArray[np.float64]
    entities: EntityFinder

    def to_bytes(self) -> bytes:
        texts = msgspec.json.encode([self.vocabulary.definition, self.entities])
        arrays = {"phrases": self.phrases, "marker_rates": self.marker_rates}
        return safetensors.numpy.save({"texts": np.frombuffer(texts, np.uint8), **arrays})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Fitted":
        arrays = safetensors.numpy.load(content)
        texts = arrays["texts"].tobytes()
        definition, entities = msgspec.json.decode(texts, type=tuple[str, EntityFinder])
        return cls(Vocabulary(definition), arrays["phrases"], arrays["marker_rates"], entities)


def sentences_of(documents: Sequence[Document]) -> tuple[list[str], Indices, Indices]:
    """Returns all sentences, with the sentence offsets of the documents and of the paragraphs."""
    split = [split_paragraphs(document.text, document.by_line) for document in documents]
    paragraphs = [paragraph for document in split for paragraph in document]
    return (
        [sentence for paragraph in paragraphs for sentence in paragraph],
        ragged.offsets_of([sum(map(len, document)) for document in split]),
        ragged.offsets_of(list(map(len, paragraphs))),
    )


def join(segments: Sequence[str]) -> tuple[Text, Indices]:
    """Returns the segments joined into one text, and the character offset of each."""
    return Text("".join(segments)), ragged.offsets_of(list(map(len, segments)))


def annotate_text(
    documents: Sequence[Document], groups: Indices, fitted: Fitted, stand_in: bool
) -> Shard:
    key = key_of(documents[0].text)
    sentences, firsts, paragraphs = sentences_of(documents)
    if fitted.vocabulary.keeps_line_ends:
        paragraphs = firsts  # Its tokens would show which piece opens or ends a paragraph.
    pairs = list(discourse.mine_pairs(sentences, firsts, fitted.marker_rates, key))
    titles = [document.title for document in documents] if stand_in else []
    extras = [text + "\n" for text in [*(pair.second for pair in pairs), *titles]]
    encoded = _Encoded(sentences + extras, firsts, fitted, [d.entities for d in documents])

    first = np.array([pair.first for pair in pairs], np.int64)
    second = len(sentences) + np.arange(len(pairs))
    markers = np.array([pair.marker for pair in pairs], np.int64)
    marker_pairs = encoded.pairs(first, second, second + 1, markers)

    title_pairs = _NO_PAIRS
    if any(titles):
        title = len(sentences) + len(pairs) + np.arange(len(titles))
        lead, lead_end = firsts[:-1], np.minimum(firsts[:-1] + _SENTENCES_IN_LEAD, firsts[1:])
        words = encoded.words
        query, result, label = relevance.stand_in(
            words,
            words.sentences[np.stack([title, title + 1], 1)],
            words.sentences[np.stack([lead, lead_end], 1)],
            _keys(titles),
            groups,
            key,
        ).T
        title_pairs = encoded.pairs(title[query], lead[result], lead_end[result], label)
    return encoded.shard(paragraphs, groups, marker_pairs, title_pairs)


def annotate_clicks(rows: Sequence[Document], groups: Indices, fitted: Fitted) -> Shard:
    """Builds a shard from a click log. It has relevance pairs and no documents."""
    queries, results = [row.title for row in rows], [row.text for row in rows]
    encoded = _Encoded([text + "\n" for text in queries + results], np.zeros(1, np.int64), fitted)
    clicked = np.array([row.clicked for row in rows])
    query, result, label = relevance.from_clicks(
        _keys(queries), _keys(results), clicked, groups, key_of(queries[0])
    ).T
    pairs = encoded.pairs(query, len(rows) + result, len(rows) + result + 1, label)
    return encoded.shard(encoded.documents, groups[:0], _NO_PAIRS, pairs)


def _keys(texts: Sequence[str]) -> Keys:
    return np.array([key_of(text.lower()) for text in texts], np.uint64)


class _Encoded:
    """Tokenized, annotated segments: the documents' sentences first, then any other texts."""

    def __init__(
        self,
        segments: Sequence[str],
        documents: Indices,
        fitted: Fitted,
        entity_spans: Sequence[Sequence[int]] = (),
    ) -> None:
        encoder = encoder_for(fitted.vocabulary)
        text, starts = join(list(map(encoder.spaced, segments)))
        self.words, entities = fitted.entities.find(text, starts, documents, entity_spans)
        ids, char_starts = encoder.encode(
            text, np.append(starts[documents], starts[documents[-1] + 1 :])
        )
        self.tokens = ids.astype(np.uint16 if len(fitted.vocabulary.pieces) <= 1 << 16 else "u4")
        self.bounds = np.searchsorted(char_starts, starts)
        self.documents = documents
        self.flags, self.next_use = token_flags(
            self.words, entities, fitted.phrases, char_starts, self.bounds[documents]
        )

    def pairs(self, first: Indices, second: Indices, end: Indices, labels: Indices) -> Indices:
        """Returns rows that pair segment `first` with the segments from `second` up to `end`."""
        spans = self.bounds[np.stack([first, first + 1, second, end], 1)]
        non_empty = (spans[:, 1] > spans[:, 0]) & (spans[:, 3] > spans[:, 2])
        rows: Indices = np.column_stack([spans, labels])[non_empty]
        return rows

    def shard(
        self, paragraphs: Indices, groups: Indices, marker_pairs: Indices, title_pairs: Indices
    ) -> Shard:
        # A tokenizer may drop all of a sentence's characters, or all of a document's.
        sentences = np.unique(self.bounds[: self.documents[-1] + 1])
        firsts = np.searchsorted(sentences, self.bounds[self.documents])
        documents, groups = np.unique(firsts), groups[np.diff(firsts) > 0]
        paragraphs = np.unique(np.searchsorted(sentences, self.bounds[paragraphs]))
        by_token = self.tokens, self.flags, self.next_use
        return Shard(*by_token, sentences, paragraphs, documents, groups, marker_pairs, title_pairs)
