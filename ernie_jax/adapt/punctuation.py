"""A tokenizer for taggers, whose training words are split while the text they serve is not."""

import json
from dataclasses import replace
from typing import Any

from ernie_jax.corpus.store.vocabulary import Vocabulary

# Chinese punctuation has no spaces in either form, and ▁ is how SentencePiece writes a space.
_SIGN = r"[\p{P}\p{S}&&[^\x{3001}-\x{303f}\x{ff01}-\x{ff5e}▁]]"
_SPLITS = [
    {"type": "WhitespaceSplit"},
    {"type": "Split", "pattern": {"Regex": _SIGN}, "behavior": "Isolated", "invert": False},
]


def splitting_punctuation(vocabulary: Vocabulary) -> Vocabulary:
    """Gives "Oslo." the pieces of "Oslo .", as BERT's tokenizer already does."""
    if vocabulary.encode("(a.") == vocabulary.encode("( a ."):
        return vocabulary
    whole = json.loads(vocabulary.definition)
    steps = [*_SPLITS, *_marking_every_word(whole["pre_tokenizer"])]
    whole["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    return replace(vocabulary, definition=json.dumps(whole, ensure_ascii=False))


def _marking_every_word(step: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The spaces are gone by now, so each word is given its own."""
    if step is None:
        return []
    if step["type"] == "Sequence":
        return [one for inner in step["pretokenizers"] for one in _marking_every_word(inner)]
    if step["type"] == "Metaspace":
        return [step | {"prepend_scheme": "always"}]
    # transformers may reset ByteLevel's own option for this.
    space = {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}
    return [space, step] if step["type"] == "ByteLevel" else [step]
