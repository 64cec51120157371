"""The words that stand for each label."""

from collections.abc import Mapping, Sequence

from ernie_jax.adapt.kinds import cells
from ernie_jax.corpus.vocabulary import Vocabulary
from ernie_jax.errors import UserError, nearest


def names_of(labels: Sequence[str], given: Mapping[str, str]) -> list[str]:
    given = {cells.name(label, "--name"): name for label, name in given.items()}
    for label in given.keys() - set(labels):
        raise UserError(f"--name: there is no label {label!r}.{nearest(label, labels)}")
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
