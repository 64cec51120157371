"""Telling markup and tables from prose, in a file that is named as plain text."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from ernie_jax.errors import UserError
from ernie_jax.io.lines import suffix_of

_MARKUP = {".xml", ".html", ".htm", ".xhtml", ".sgm", ".sgml"}
_DECLARED = re.compile(r"<(\?xml|!doctype|html)\b", re.IGNORECASE)
_COMMENTS = re.compile(r"\A(?><!--.*?-->\s*)++", re.DOTALL)
_OPENING_TAG = re.compile(r"<([A-Za-z][\w:.-]*)(?:\s[^<>]*)?>")
_TAGGED = re.compile(r"</[A-Za-z][\w:.-]*>|^<[^<>]+>$")
_MIN_ROW_SHARE = 0.8
_OVERRIDE_ADVICE = "To read it as it is, say what a document is with --documents."


def refuse(
    path: Path, opening: Sequence[str], filled: Sequence[str], fields: Collection[str]
) -> None:
    """Raises if `filled`, the first non-blank lines, are markup or a table that names `fields`."""
    if not filled:
        return
    if _is_markup(suffix_of(path), [line.strip() for line in filled], "".join(opening[-3:])):
        raise UserError(
            f"{path}, line {opening.index(filled[0]) + 1}: this is XML or HTML, whose tags would "
            f"be trained on. Save its text as JSON Lines or plain text.\n{_OVERRIDE_ADVICE}"
        )
    if table := _table(filled, {field.casefold() for field in fields}):
        line, suffix = table
        raise UserError(
            f"{path}, line {opening.index(line) + 1}: this is a table, whose other columns would "
            f"be trained on. Rename it to end in {suffix}, with a header row.\n{_OVERRIDE_ADVICE}"
        )


def _is_markup(suffix: str, lines: Sequence[str], ending: str) -> bool:
    # A saved page or a generated file may open with comments.
    lines = _COMMENTS.sub("", "\n".join(lines)).split("\n")
    if suffix in _MARKUP or _DECLARED.match(lines[0]):
        return True
    # Markdown often opens with a block of HTML.
    if suffix == ".md" or not (root := _OPENING_TAG.match(lines[0])):
        return False
    tagged = sum(bool(_TAGGED.search(line)) for line in lines)
    return tagged > len(lines) / 2 or ending.rstrip().endswith(f"</{root[1]}>")


def _table(lines: Sequence[str], fields: Collection[str]) -> tuple[str, str] | None:
    """Returns a table's first row and its proper suffix. A tab that only indents is ignored."""
    tabs = [line.lstrip().count("\t") * ("\t" in line.strip()) for line in lines]
    usual, rows = Counter(tabs).most_common(1)[0]
    if usual and rows >= max(2, _MIN_ROW_SHARE * len(lines)):
        return lines[tabs.index(usual)], ".tsv"
    # Prose is full of commas, so those make a table only under a header.
    for delimiter in "\t,;|":
        cells = [cell.strip().strip('"').casefold() for cell in lines[0].split(delimiter)]
        is_header = all(len(cell.split()) <= 3 for cell in cells) and set(cells) & set(fields)
        if is_header and len(lines) > 1 and all(delimiter in line for line in lines[:2]):
            return lines[0], ".tsv" if delimiter == "\t" else ".csv"
    return None
