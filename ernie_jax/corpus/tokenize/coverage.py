"""Refusing a borrowed tokenizer that does not know the text's script."""

from collections.abc import Sequence

import numpy as np

from ernie_jax.corpus.annotate import annotator
from ernie_jax.corpus.documents import LANGUAGES, Document
from ernie_jax.corpus.hashing import Indices
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.corpus.tokenize.chunk_encoder import encoder_for
from ernie_jax.errors import UserError

MOST_UNKNOWN = 0.25
_DOCUMENTS_TO_JUDGE, _CHARACTERS_TO_JUDGE = 500, 2000


def require_coverage(
    vocabulary: Vocabulary, sample: Sequence[Document], languages: Indices, sizes: Indices
) -> None:
    """`sample` is balanced among its `languages`, so each is weighted by its size in the text."""
    shares = np.zeros((len(LANGUAGES), 2))
    for language in np.unique(languages):
        members = np.flatnonzero(languages == language)
        some = members[:: len(members) // _DOCUMENTS_TO_JUDGE + 1]
        shares[language] = _lost(vocabulary, [sample[i].text[:_CHARACTERS_TO_JUDGE] for i in some])
    tokens, characters = sizes @ shares / sizes.sum()
    if max(tokens, characters) > MOST_UNKNOWN:
        unknown = vocabulary.pieces[vocabulary.special["unk"]]
        raise UserError(
            f"--tokenizer does not know this text: {tokens:.0%} of its tokens would be {unknown}, "
            f"and {characters:.0%} of its characters lost.\n"
            "Name a model of the text's language, or leave --tokenizer out to train a vocabulary."
        )


def _lost(vocabulary: Vocabulary, texts: Sequence[str]) -> tuple[float, float]:
    """By tokens and by characters, since one unknown token may swallow a whole clause."""
    encoder = encoder_for(vocabulary)
    text, starts = annotator.join([encoder.spaced(text + "\n") for text in texts])
    ids, places = encoder.encode(text, starts)
    if not len(ids):
        return 0, 1
    unknown = ids == vocabulary.special["unk"]
    widths = np.diff(places, append=len(text.codes))
    return unknown.mean(), widths[unknown].sum() / len(text.codes)
