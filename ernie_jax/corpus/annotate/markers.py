"""Discourse markers: the words that open a sentence and tie it to the one before."""

import re

_ENGLISH = """
    also, additionally, besides, furthermore, moreover, in addition, likewise, similarly,
    equally, again, and, or, plus, alternatively, otherwise, instead, rather,
    but, however, yet, still, nevertheless, nonetheless, even so, conversely, by contrast,
    in contrast, on the other hand, on the contrary, regardless, despite this, though, anyway,
    in any case, at least, admittedly, by comparison, in comparison,
    so, therefore, thus, hence, consequently, accordingly, as a result, as a consequence,
    because of this, for this reason, as such, in turn, to this end, in response, after all,
    for example, for instance, in particular, particularly, specifically, namely, notably,
    that is, in other words, in fact, indeed, actually, in effect, in practice, in theory,
    in this case, in this way, here,
    first, firstly, second, secondly, third, thirdly, next, then, finally, lastly, initially,
    originally, at first, previously, earlier, formerly, later, afterwards, afterward,
    subsequently, thereafter, eventually, ultimately, in the end, at last, since then, soon,
    immediately, suddenly, gradually, meanwhile, in the meantime, at the same time,
    simultaneously, now, today, currently, presently, recently, nowadays, historically,
    traditionally,
    generally, in general, usually, typically, normally, often, frequently, sometimes,
    occasionally, overall, altogether, together, in total, in short, in summary, in conclusion,
    essentially, basically,
    of course, naturally, clearly, obviously, certainly, surely, apparently, perhaps, maybe,
    presumably, fortunately, luckily, unfortunately, sadly, surprisingly, interestingly,
    ironically, importantly, technically, officially, well
"""
# These are markers with or without a comma after them.
_CHINESE = """
    但是 可是 然而 不过 因此 所以 因而 于是 从而 而且 并且 况且 此外 否则 例如 譬如 比如说 比如
    尽管如此 即便如此 与此同时 除此之外 换言之 换句话说 也就是说 总而言之 事实上 实际上 另一方面
"""
# Without a comma, these usually begin a longer word or phrase.
_CHINESE_BEFORE_COMMA = """
    随后 另外 同时 同样 再者 相反 反之 当然 其实 结果 为此 由此 对此 可见 总之 首先 其次 最后 最终
    起初 最初 后来 之后 此后 其后 然后 接着 不久 此前 期间 当时 目前 现在 如今 至今 至此 从此
    其中 通常 有时 一般来说 一般而言 显然 据说 幸好 可惜
"""

ENGLISH = tuple(" ".join(marker.split()) for marker in _ENGLISH.split(","))
NO_MARKER = "(no marker)"
MARKERS = (NO_MARKER, *ENGLISH, *_CHINESE.split(), *_CHINESE_BEFORE_COMMA.split())

_CLASSES = {marker: number for number, marker in enumerate(MARKERS)}
_OPENING = re.compile(
    rf"\s*(?:([A-Za-z\s]{{2,20}}),\s|({'|'.join(_CHINESE.split())})[，,]?"
    rf"|({'|'.join(_CHINESE_BEFORE_COMMA.split())})[，,])"
)
_LOOKS_MARKED = re.compile(
    rf"\W*(?:(?:{'|'.join(ENGLISH)})\b|但|而|{'|'.join(MARKERS[1 + len(ENGLISH) :])})", re.I
)


def find_marker(sentence: str) -> tuple[int, int]:
    """Returns the class of the sentence's opening marker, and the offset of the text after it."""
    if match := _OPENING.match(sentence):
        marker = " ".join((match[1] or match[2] or match[3]).lower().split())
        if marker in _CLASSES:
            return _CLASSES[marker], match.end()
    return 0, 0


def looks_marked(sentence: str) -> bool:
    """Returns whether the sentence starts with a marker's words, whatever the punctuation."""
    return _LOOKS_MARKED.match(sentence) is not None
