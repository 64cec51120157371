"""A tokenizer for taggers, which train on split words but predict on running text."""

import json
from dataclasses import replace
from typing import Any

from ernie_jax.corpus.store.vocabulary import Vocabulary

# Chinese punctuation has no spaces in either form, and ▁ is how SentencePiece writes a space.
_PUNCTUATION = r"[\p{P}\p{S}&&[^\x{3001}-\x{303f}\x{ff01}-\x{ff5e}▁]]"
_SPLITS = [
    {"type": "WhitespaceSplit"},
    {"type": "Split", "pattern": {"Regex": _PUNCTUATION}, "behavior": "Isolated", "invert": False},
]


def splitting_punctuation(vocabulary: Vocabulary) -> Vocabulary:
    """Returns a vocabulary that tokenizes "Oslo." like "Oslo .", as BERT's already does."""
    if vocabulary.encode("(a.") == vocabulary.encode("( a ."):
        return vocabulary
    definition = json.loads(vocabulary.definition)
    steps = [*_SPLITS, *_with_prefix_space(definition["pre_tokenizer"])]
    definition["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    return replace(vocabulary, definition=json.dumps(definition, ensure_ascii=False))


def _with_prefix_space(step: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Makes a pre-tokenizer prefix each word with a space, since splitting has removed them."""
    if step is None:
        return []
    if step["type"] == "Sequence":
        return [one for inner in step["pretokenizers"] for one in _with_prefix_space(inner)]
    if step["type"] == "Metaspace":
        return [step | {"prepend_scheme": "always"}]
    # transformers may reset ByteLevel's own `add_prefix_space`.
    space = {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}
    return [space, step] if step["type"] == "ByteLevel" else [step]
