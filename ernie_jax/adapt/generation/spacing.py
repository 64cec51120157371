"""Readable text from pieces. BERT's do not record spaces, so those are learnt from the targets."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.io.text import HAN

_WIDE = f"[{HAN}\u3000-\u303f\uff00-\uffef]"
_IN_CHINESE = re.compile(f"(?<={_WIDE}) | (?={_WIDE})")
_SIGN = re.compile(r"(?P<before> ?)(?P<sign>[^\w\s]|_)(?=(?P<after> ?))")
_TEXTS_COUNTED = 5000


def learn(targets: Sequence[str], vocabulary: Vocabulary) -> list[str]:
    """The places, such as "before ,", that usually have no space though the pieces give one."""
    if vocabulary.encode("a,b") != vocabulary.encode("a , b"):
        return []
    votes: Counter[str] = Counter()
    for text in targets[:: 1 + len(targets) // _TEXTS_COUNTED]:
        for place, has_space, _ in _places(text):
            votes[place] += -1 if has_space else 1
    return sorted(+votes)


def readable(pieces: Sequence[int], vocabulary: Vocabulary, closed: Collection[str]) -> str:
    text: str = vocabulary.tokenizer.decode(list(pieces)).strip()
    gone = {at for place, has_space, at in _places(text) if has_space and place in closed}
    return _IN_CHINESE.sub("", "".join(c for at, c in enumerate(text) if at not in gone))


def _places(text: str) -> list[tuple[str, bool, int]]:
    """Each side of each sign: its name, whether it has a space, and where that would be."""
    places, quotes = [], 0
    for match in _SIGN.finditer(text):
        (start, end), sign = match.span("sign"), match["sign"]
        quotes += sign == '"'
        if text[: match.start()][-1:].isdigit() and text[end:].lstrip()[:1].isdigit():
            sign += " in a number"
        elif sign == '"' and quotes % 2:
            sign += " opening"
        if start:
            places.append((f"before {sign}", bool(match["before"]), start - 1))
        if end < len(text):
            places.append((f"after {sign}", bool(match["after"]), end))
    return places
