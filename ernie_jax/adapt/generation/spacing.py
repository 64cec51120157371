"""Detokenization. BERT's tokens do not record spaces, so spacing is learnt from the targets."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.io.text import HAN

_WIDE = f"[{HAN}\u3000-\u303f\uff00-\uffef]"
_IN_CHINESE = re.compile(f"(?<={_WIDE}) | (?={_WIDE})")
_PUNCTUATION = re.compile(r"(?P<before> ?)(?P<sign>[^\w\s]|_)(?=(?P<after> ?))")
_TEXTS_COUNTED = 5000


def learn(targets: Sequence[str], vocabulary: Vocabulary) -> list[str]:
    """Returns the contexts, such as "before ,", where decoding adds a space that targets lack."""
    if vocabulary.encode("a,b") != vocabulary.encode("a , b"):
        return []
    votes: Counter[str] = Counter()
    for text in targets[:: 1 + len(targets) // _TEXTS_COUNTED]:
        for context, has_space, _ in _contexts(text):
            votes[context] += -1 if has_space else 1
    return sorted(+votes)


def readable(ids: Sequence[int], vocabulary: Vocabulary, closed: Collection[str]) -> str:
    text: str = vocabulary.tokenizer.decode(list(ids)).strip()
    removed = {at for context, has_space, at in _contexts(text) if has_space and context in closed}
    return _IN_CHINESE.sub("", "".join(c for at, c in enumerate(text) if at not in removed))


def _contexts(text: str) -> list[tuple[str, bool, int]]:
    """Lists each side of each punctuation mark: its name, whether it has a space, and where."""
    contexts, quotes = [], 0
    for match in _PUNCTUATION.finditer(text):
        (start, end), sign = match.span("sign"), match["sign"]
        quotes += sign == '"'
        if text[: match.start()][-1:].isdigit() and text[end:].lstrip()[:1].isdigit():
            sign += " in a number"
        elif sign == '"' and quotes % 2:
            sign += " opening"
        if start:
            contexts.append((f"before {sign}", bool(match["before"]), start - 1))
        if end < len(text):
            contexts.append((f"after {sign}", bool(match["after"]), end))
    return contexts
