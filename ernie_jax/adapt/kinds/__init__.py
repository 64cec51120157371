"""The kinds of downstream task, and inferring the kind from a file's rows."""

from collections.abc import Sequence

from ernie_jax.adapt.kinds import cells, labels
from ernie_jax.adapt.kinds.answering import Answering
from ernie_jax.adapt.kinds.classification import Classification
from ernie_jax.adapt.kinds.generation import Generation
from ernie_jax.adapt.kinds.kind import Kind
from ernie_jax.adapt.kinds.scoring import Ranking, Regression
from ernie_jax.adapt.kinds.tagging import Tagging
from ernie_jax.adapt.table import QUERIES, SCORES, Fields, Row

KINDS: dict[str, type[Kind]] = {
    kind.name: kind
    for kind in (Classification, Regression, Ranking, Tagging, Answering, Generation)
}


def infer(fields: Fields, rows: Sequence[Row]) -> type[Kind]:
    if fields.layout != "texts":
        return next(kind for kind in KINDS.values() if kind.layout == fields.layout)
    labels.require_no_total(rows)
    if str(fields.label).casefold() in SCORES:
        return _ranking_or(Regression, fields, rows)
    if labels.are_quantities(rows):
        return Regression
    if (kind := _ranking_or(Classification, fields, rows)) is Classification:
        labels.require_classes(rows)
    return kind


def _ranking_or(kind: type[Kind], fields: Fields, rows: Sequence[Row]) -> type[Kind]:
    """Returns `Ranking` if queries repeat and labels are non-negative integers, else `kind`."""
    has_queries = len(fields.texts) == 2 and fields.texts[0].casefold() in QUERIES
    if has_queries and len(rows) >= 2 * len({str(row.texts[0]) for row in rows}):
        grades = (cells.number(row.label) for row in rows)
        return Ranking if all(g is not None and g >= 0 and g % 1 == 0 for g in grades) else kind
    return kind
