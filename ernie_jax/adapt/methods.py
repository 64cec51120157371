"""The methods that can train each kind of task, and checks of their stored settings."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from ernie_jax.adapt.config import Decoding
from ernie_jax.adapt.generation.cont import Cont
from ernie_jax.adapt.kinds import KINDS
from ernie_jax.adapt.kinds.kind import Kind
from ernie_jax.adapt.prompts.dpt import DptClassification
from ernie_jax.adapt.prompts.dpt_answering import DptAnswering
from ernie_jax.adapt.prompts.soft import Prompted
from ernie_jax.corpus.store.vocabulary import SPECIALS
from ernie_jax.errors import UserError
from ernie_jax.io import stored
from ernie_jax.train.config import MAX_SEQ_LEN

_ALL: tuple[type[Kind], ...] = (*KINDS.values(), DptClassification, DptAnswering, Prompted, Cont)
METHODS = tuple(dict.fromkeys(cls.method for cls in _ALL))

_Id = Annotated[int, Meta(ge=0, le=2**24)]
_Length = Annotated[int, Meta(ge=0, le=MAX_SEQ_LEN)]
# The stored settings that have tighter bounds than their types.
_SETTINGS = {
    "cue": list[_Id],
    "decoding": stored.fields_of(Decoding),
    "length": _Length,
    "longest": _Length,
    "pieces": list[Annotated[list[_Id], Meta(min_length=1)]],
    "scheme": Annotated[str, Meta(pattern=r"\A(\w\w){1,2}\Z")] | None,
    "special": Annotated[list[_Id], Meta(min_length=len(SPECIALS), max_length=len(SPECIALS))],
}


def choose(method: str | None, kind: str) -> type[Kind]:
    """Returns the class that trains `kind` by `method`, or by the kind's first method."""
    available = {cls.method: cls for cls in _ALL if cls.name == kind}
    if method and method not in available:
        raise UserError(f"The task is {kind}, for which --method is {' or '.join(available)}.")
    return available[method or next(iter(available))]


def restore(record: Mapping[str, Any]) -> Kind:
    """Rebuilds a kind from a tuned model's manifest, without the training-only settings."""
    cls = choose(record["method"], record["kind"])
    names = {field.name for field in fields(cls)}
    return cls(**{name: value for name, value in record["settings"].items() if name in names})


def require_valid(record: Mapping[str, Any], path: Path) -> None:
    """Rejects a stored record whose settings do not fit its method, naming the file and field."""
    for name, choices in (("kind", KINDS), ("method", METHODS)):
        if record[name] not in choices:
            raise stored.invalid_file(
                path, f"Not one of {', '.join(choices)} - at `$.tuning.{name}`"
            )
    with stored.errors_from(path):
        cls = choose(record["method"], record["kind"])
    names = {field.name for field in fields(cls)}
    narrower = {name: schema for name, schema in _SETTINGS.items() if name in names}
    settings = {name: value for name, value in record["settings"].items() if name in names}
    schema = stored.fields_of(cls, optional=["scheme"], **narrower)
    stored.convert(settings, schema, path, "$.tuning.settings")
    with stored.errors_from(path):
        Decoding(**settings.get("decoding", {}))
        outputs = list(restore(record).outputs)
    by_label = (settings[name] for name in ("names", "pieces") if name in settings)
    if outputs != record["outputs"] or any(len(values) != len(outputs) for values in by_label):
        raise stored.invalid_file(path, "Not those of the settings - at `$.tuning.outputs`")
