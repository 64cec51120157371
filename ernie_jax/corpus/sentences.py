"""Splitting a document into sentences."""

import re

import sentencex

_BLANK_LINE = re.compile(r"\n\s*\n")
# Without blank lines, a line is a paragraph unless the next one carries its sentence on.
_NEW_PARAGRAPH = re.compile(r"\n(?![ \t]*[a-z])")


def split_sentences(text: str) -> list[str]:
    """Sentences with the white space after them, so that joining them gives the text's words."""
    paragraphs = _BLANK_LINE.split(text)
    if len(paragraphs) == 1:
        paragraphs = _NEW_PARAGRAPH.split(text)
    sentences = []
    for paragraph in paragraphs:
        # The English rules also end sentences at Chinese stops, so mixed text needs no switch.
        for sentence in sentencex.segment("en", paragraph + "\n"):
            if not sentence.isspace():
                sentences.append(sentence)
            elif sentences:
                sentences[-1] += sentence
    return sentences
