"""The words that stand for each label."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from ernie_jax.adapt.kinds import cells
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.errors import UserError, nearest

Value = TypeVar("Value")


def by_label(given: Mapping[Any, Value], labels: Sequence[str], flag: str) -> dict[str, Value]:
    """With its keys spelt as the labels are."""
    found = {cells.name(label, flag): value for label, value in given.items()}
    for label in found.keys() - set(labels):
        raise UserError(f"{flag}: there is no label {label!r}.{nearest(label, labels)}")
    return found


def names_of(labels: Sequence[str], given: Mapping[str, str]) -> list[str]:
    given = by_label(given, labels, "--name")
    return [given.get(label, label.replace("_", " ")) for label in labels]


def pieces_of(names: Sequence[str], vocabulary: Vocabulary) -> list[list[int]]:
    found = [vocabulary.encode(name) for name in names]
    for name, pieces in zip(names, found, strict=True):
        if not pieces or vocabulary.special["unk"] in pieces:
            raise UserError(f"The model has no pieces for {name!r}. Give another with --name.")
        if (first := names[found.index(pieces)]) != name or names.count(name) > 1:
            raise UserError(
                f"The model cannot tell {first!r} from {name!r}. Change one with --name."
            )
    return found
