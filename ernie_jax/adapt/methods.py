"""The ways to learn each kind of task."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from ernie_jax.adapt.generation.cont import Cont
from ernie_jax.adapt.kinds import KINDS
from ernie_jax.adapt.kinds.kind import Kind
from ernie_jax.adapt.prompts.dpt import DptClassification
from ernie_jax.adapt.prompts.dpt_answering import DptAnswering
from ernie_jax.adapt.prompts.soft import Prompted
from ernie_jax.errors import UserError

_ALL: tuple[type[Kind], ...] = (*KINDS.values(), DptClassification, DptAnswering, Prompted, Cont)
METHODS = tuple(dict.fromkeys(cls.method for cls in _ALL))


def choose(method: str | None, kind: str) -> type[Kind]:
    """By default, the kind's first."""
    suiting = {cls.method: cls for cls in _ALL if cls.name == kind}
    if method and method not in suiting:
        raise UserError(f"The task is {kind}, for which --method is {' or '.join(suiting)}.")
    return suiting[method or next(iter(suiting))]


def restore(record: Mapping[str, Any]) -> Kind:
    """From what a tuned model's manifest holds. Settings that only training needs are dropped."""
    cls = choose(record["method"], record["kind"])
    names = {field.name for field in fields(cls)}
    return cls(**{name: value for name, value in record["settings"].items() if name in names})
