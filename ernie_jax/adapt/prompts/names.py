"""Verbalizers: the words that stand for each label."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from ernie_jax.adapt.kinds import cells
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.errors import UserError, did_you_mean

Value = TypeVar("Value")


def by_label(values: Mapping[Any, Value], labels: Sequence[str], flag: str) -> dict[str, Value]:
    """Returns the mapping with its keys spelt as the labels are. An unknown key is an error."""
    checked = {cells.name(label, flag): value for label, value in values.items()}
    for label in checked.keys() - set(labels):
        raise UserError(f"{flag}: there is no label {label!r}.{did_you_mean(label, labels)}")
    return checked


def names_of(labels: Sequence[str], overrides: Mapping[str, str]) -> list[str]:
    overrides = by_label(overrides, labels, "--name")
    return [overrides.get(label, label.replace("_", " ")) for label in labels]


def token_ids_of(names: Sequence[str], vocabulary: Vocabulary) -> list[list[int]]:
    encoded = [vocabulary.encode(name) for name in names]
    for name, ids in zip(names, encoded, strict=True):
        if not ids or vocabulary.special["unk"] in ids:
            raise UserError(f"The model has no tokens for {name!r}. Give another with --name.")
        if (first := names[encoded.index(ids)]) != name or names.count(name) > 1:
            raise UserError(
                f"The model cannot tell {first!r} from {name!r}. Change one with --name."
            )
    return encoded
