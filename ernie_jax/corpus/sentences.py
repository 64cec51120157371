"""Splitting a document into sentences."""

import re
from collections.abc import Iterator

import sentencex

_BLANK_LINE = re.compile(r"\n\s*\n")
# The lengths of hard-wrapped lines, in bytes so that Chinese characters count as wide.
_WRAPPED = range(35, 161)


def split_sentences(text: str) -> list[str]:
    """Sentences with the white space after them, so that joining them gives the text's words."""
    sentences = []
    for block in _BLANK_LINE.split(text):
        for paragraph in _paragraphs(block.split("\n")):
            # The English rules also end sentences at Chinese stops, so mixed text needs no switch.
            for sentence in sentencex.segment("en", paragraph):
                if not sentence.isspace():
                    sentences.append(sentence)
                elif sentences:
                    sentences[-1] += sentence
    return sentences


def _paragraphs(lines: list[str]) -> Iterator[str]:
    """A line ends a paragraph, unless it was wrapped or the next goes on in lower case."""
    is_narrow = all(len(line.encode()) < _WRAPPED.stop for line in lines)
    start = 0
    for end, following in enumerate([*lines[1:], ""], 1):
        was_wrapped = following and is_narrow and len(lines[end - 1].encode()) in _WRAPPED
        if not was_wrapped and not following.lstrip()[:1].islower():
            yield "\n".join(lines[start:end]) + "\n"
            start = end
