"""Checking that a pretrained tokenizer covers the text's script."""

from collections.abc import Sequence

import numpy as np

from ernie_jax.corpus.annotate import annotator
from ernie_jax.corpus.documents import LANGUAGES, Document
from ernie_jax.corpus.hashing import Indices
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.corpus.tokenize.chunk_encoder import encoder_for
from ernie_jax.errors import UserError

MAX_UNKNOWN_RATE = 0.25
_SAMPLE_DOCUMENTS, _SAMPLE_CHARS = 500, 2000


def require_coverage(
    vocabulary: Vocabulary, sample: Sequence[Document], languages: Indices, sizes: Indices
) -> None:
    """Rejects a tokenizer with too many unknowns. `sizes` reweights the balanced `sample`."""
    rates = np.zeros((len(LANGUAGES), 2))
    for language in np.unique(languages):
        members = np.flatnonzero(languages == language)
        subset = members[:: len(members) // _SAMPLE_DOCUMENTS + 1]
        rates[language] = _unk_rates(vocabulary, [sample[i].text[:_SAMPLE_CHARS] for i in subset])
    tokens, characters = sizes @ rates / sizes.sum()
    if max(tokens, characters) > MAX_UNKNOWN_RATE:
        unknown = vocabulary.pieces[vocabulary.special["unk"]]
        raise UserError(
            f"--tokenizer does not know this text: {tokens:.0%} of its tokens would be {unknown}, "
            f"and {characters:.0%} of its characters lost.\n"
            "Name a model of the text's language, or leave --tokenizer out to train a vocabulary."
        )


def _unk_rates(vocabulary: Vocabulary, texts: Sequence[str]) -> tuple[float, float]:
    """Returns the unknown share of tokens and of characters: one [UNK] can cover a clause."""
    encoder = encoder_for(vocabulary)
    text, starts = annotator.join([encoder.spaced(text + "\n") for text in texts])
    ids, char_starts = encoder.encode(text, starts)
    if not len(ids):
        return 0, 1
    unknown = ids == vocabulary.special["unk"]
    widths = np.diff(char_starts, append=len(text.codes))
    return unknown.mean(), widths[unknown].sum() / len(text.codes)
