"""Reading a click log: a query, the title of a result, and whether it was clicked."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ernie_jax.corpus.documents import Document
from ernie_jax.errors import UserError
from ernie_jax.io.tables.columns import Column
from ernie_jax.io.tables.formats import read_rows

_COLUMNS = Column(("query",)), Column(("title",)), Column(("clicked", "click", "clicks"))
_WORDS = {"true": True, "yes": True, "false": False, "no": False}


def read_clicks(path: Path, encoding: str, layouts: Counter[str]) -> Iterator[Document]:
    for where, (query, title, clicked) in read_rows(path, _COLUMNS, encoding):
        text = str(title or "") if str(query or "").strip() else ""
        yield Document(text, str(query), _was_clicked(clicked, where))


def _was_clicked(value: object, where: str) -> bool:
    word = str(value).strip().lower()
    if word in _WORDS:
        return _WORDS[word]
    with suppress(ValueError):
        if (count := float(word)) >= 0 and count.is_integer():
            return count > 0
    raise UserError(f"{where}: clicked is {value!r}; expected 1, 0, true, false or a count.")
