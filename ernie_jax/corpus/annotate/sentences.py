"""Splitting a document into sentences."""

import itertools
import re
from collections.abc import Iterator, Sequence

import sentencex

_BLANK_LINE = re.compile(r"\n(\s*\n)")
# The lengths of hard-wrapped lines, in bytes so that Chinese characters count as wide.
_WRAPPED = range(35, 161)
_SENTENCE_END = re.compile(r"[.!?…。！？।؟]\W*$")
# sentencex never ends a sentence between a pair of these marks, however far apart they are.
_OPENERS, _CLOSERS = "\"'`“‘«„»‹「《(（[{<", "\"'`”’»“«›」》)）]}>"
_ENCLOSED = (
    # An apostrophe neither opens nor closes a quotation.
    rf"{a}(?<!\w.)(?:[^{a}{b}]|\b{b}\b)++{b}" if b in "'’" else f"{a}[^{a}{b}]++{b}"
    for a, b in zip(map(re.escape, _OPENERS), map(re.escape, _CLOSERS), strict=True)
)
_QUOTATION = re.compile("|".join(_ENCLOSED))
_INNER_STOP = re.compile(r"[.!?…।؟。！？](?:(?<=[。！？])|\W{0,8}\s)\W{0,8}\w")
# A quotation of fewer bytes is part of the sentence that reports it.
_LONG_QUOTATION_BYTES = 60
_CHINESE_STOP = re.compile(r"[。！？]+[”’」』）》】]*\s*(?=[^\W_])")


def split_sentences(text: str, by_line: bool = False) -> list[str]:
    """Returns the sentences with their trailing white space; joined, they are `text` + newline."""
    return [sentence for paragraph in split_paragraphs(text, by_line) for sentence in paragraph]


def split_paragraphs(text: str, by_line: bool = False) -> list[list[str]]:
    """Returns each paragraph's sentences. A one-sentence paragraph is merged into a neighbour."""
    if by_line:
        return [[line + "\n" for line in text.split("\n")]]
    paragraphs: list[list[str]] = []
    parts = _BLANK_LINE.split(text)
    for block, gap in zip(parts[::2], [*parts[1::2], ""], strict=True):
        for segments in [*map(_segment, _paragraphs(block.split("\n"))), [gap]]:
            count = len(segments) - sum(map(_is_space, segments))
            if count and (not paragraphs or min(count, len(paragraphs[-1])) > 1):
                paragraphs.append([])
            for segment in segments:
                if not _is_space(segment):
                    paragraphs[-1].append(segment)
                elif earlier := next(filter(None, reversed(paragraphs)), None):
                    earlier[-1] += segment
    return paragraphs


def _is_space(segment: str) -> bool:
    return not segment.strip()


def _segment(paragraph: str) -> list[str]:
    # The English rules also end sentences at Chinese stops, so mixed text needs no switch.
    sentences: list[str] = sentencex.segment("en", paragraph)
    if not any(map(_INNER_STOP.search, sentences)):
        return sentences
    cuts = sorted({0, *itertools.accumulate(map(len, sentences)), *_missed_ends(paragraph)})
    return [paragraph[start:end] for start, end in itertools.pairwise(cuts)]


def _missed_ends(paragraph: str) -> list[int]:
    """Finds ends in long quotations, and at Chinese stops before Latin text or digits."""
    stops = () if paragraph.isascii() else _CHINESE_STOP.finditer(paragraph)
    ends, inner = {stop.start(): stop.end() for stop in stops}, []
    for quotation in _QUOTATION.finditer(paragraph):
        start, quoted = quotation.start() + 1, quotation[0][1:-1].rstrip()
        for at in range(start, quotation.end()) if ends else ():
            ends.pop(at, None)
        if len(quoted.encode()) >= _LONG_QUOTATION_BYTES and _INNER_STOP.search(quoted):
            inner += list(itertools.accumulate(map(len, _segment(quoted)), initial=start))[1:-1]
    return [*ends.values(), *inner]


def are_sentences(lines: Sequence[str]) -> bool:
    """Returns whether nearly every line is one sentence, not a paragraph or a wrapped line."""
    ended = sum(bool(_SENTENCE_END.search(line.rstrip()[-5:])) for line in lines)
    if ended < 0.7 * len(lines):
        return False
    # Our own rules split some sentences in two, but seldom in three.
    counts = [len(split_sentences(line[:2000].strip())) for line in lines]
    return counts.count(1) >= 0.75 * len(lines) and sum(counts) <= 1.3 * len(lines)


def _paragraphs(lines: list[str]) -> Iterator[str]:
    """Yields paragraphs. A line ends one unless it was wrapped or the next starts in lower case."""
    is_narrow = all(len(line.encode()) < _WRAPPED.stop for line in lines)
    start = 0
    for end, following in enumerate([*lines[1:], ""], 1):
        was_wrapped = following and is_narrow and len(lines[end - 1].encode()) in _WRAPPED
        if not was_wrapped and not following.lstrip()[:1].islower():
            yield "\n".join(lines[start:end]) + "\n"
            start = end
