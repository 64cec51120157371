"""The kinds of downstream task, and which of them a file holds."""

import re
from collections.abc import Sequence

from ernie_jax.adapt.kinds import cells
from ernie_jax.adapt.kinds.answering import Answering
from ernie_jax.adapt.kinds.classification import Classification
from ernie_jax.adapt.kinds.generation import Generation
from ernie_jax.adapt.kinds.kind import Kind
from ernie_jax.adapt.kinds.scoring import Ranking, Regression
from ernie_jax.adapt.kinds.tagging import Tagging
from ernie_jax.adapt.table import QUERIES, SCORES, Fields, Row
from ernie_jax.errors import UserError

KINDS: dict[str, type[Kind]] = {
    kind.name: kind
    for kind in (Classification, Regression, Ranking, Tagging, Answering, Generation)
}


def infer(fields: Fields, rows: Sequence[Row]) -> type[Kind]:
    if fields.layout != "texts":
        return next(kind for kind in KINDS.values() if kind.layout == fields.layout)
    if str(fields.label).casefold() in SCORES:
        return _ranking_or(Regression, fields, rows)
    # Numbers with a slip or two, or with decimal commas, are not classes.
    others = [row for row in rows if cells.number(row.label) is None]
    for row in others:
        if len(others) < 0.1 * len(rows) or re.fullmatch(r"-?\d+,\d+", str(row.label)):
            raise UserError(
                f"{row.where}: the label {cells.name(row.label, row.where)!r} is not a number "
                "such as 3 or 3.5. If it is a class, give --kind classification."
            )
    if others:
        return Classification
    has_fractions = any(float(cells.number(row.label) or 0) % 1 for row in rows)
    return Regression if has_fractions else _ranking_or(Classification, fields, rows)


def _ranking_or(kind: type[Kind], fields: Fields, rows: Sequence[Row]) -> type[Kind]:
    """Ranking has queries that repeat, and whole grades."""
    has_queries = len(fields.texts) == 2 and fields.texts[0].casefold() in QUERIES
    if has_queries and len(rows) >= 2 * len({str(row.texts[0]) for row in rows}):
        grades = (cells.number(row.label) for row in rows)
        return Ranking if all(g is not None and g >= 0 and g % 1 == 0 for g in grades) else kind
    return kind
