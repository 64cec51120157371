"""A run's `provenance.json`: facts for its model card, which play no part in resuming it."""

from collections.abc import Mapping
from typing import Annotated

import msgspec

from ernie_jax.corpus.store import TRAIN, Corpus
from ernie_jax.io import files, stored
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.train.storage.run_folder import RunFolder

VERSION = 1
_FILE = "provenance.json"

_HubName = Annotated[str, msgspec.Meta(pattern=r"\A\w[\w.-]*/\w[\w.-]*\Z", max_length=200)]


class CorpusSize(msgspec.Struct):
    documents: stored.Count
    tokens: stored.Count
    weight: stored.Number
    languages: list[stored.Name]


class Examples(msgspec.Struct):
    train: stored.Count
    dev: stored.Count
    trains_on_dev: bool


class Provenance(msgspec.Struct):
    version: int = VERSION
    base_model: _HubName | None = None  # The Hub model that the weights descend from.
    corpora: list[CorpusSize] = []  # For a tuned model, those of the run that it started from.
    examples: Examples | None = None


def read(folder: RunFolder) -> Provenance:
    """Returns an empty record for a run of an earlier release, which has no such file."""
    path = folder.path / _FILE
    if not path.exists():
        return Provenance()
    return stored.convert(files.read_manifest(path, "run", VERSION), Provenance, path)


def record_pretraining(
    folder: RunFolder, base: Pretrained | None, blend: Mapping[Corpus, float]
) -> None:
    corpora = [
        CorpusSize(
            corpus.counts[TRAIN]["documents"],
            corpus.counts[TRAIN]["tokens"],
            weight,
            list(corpus.manifest["languages"]),
        )
        for corpus, weight in blend.items()
    ]
    _record(folder, base, corpora=corpora)


def record_tuning(
    folder: RunFolder, base: Pretrained, train: int, dev: int, trains_on_dev: bool
) -> None:
    _record(folder, base, examples=Examples(train, dev, trains_on_dev))


def _record(folder: RunFolder, base: Pretrained | None, **facts: object) -> None:
    """Writes the file once: a resumed run may be given a local copy of its Hub model."""
    if not (path := folder.path / _FILE).exists():
        inherited = _inherited_from(base) if base else Provenance()
        files.write_json(path, msgspec.to_builtins(msgspec.structs.replace(inherited, **facts)))


def _inherited_from(base: Pretrained) -> Provenance:
    if base.run:
        return msgspec.structs.replace(read(RunFolder(base.run)), examples=None)
    is_folder = files.is_remote(path := files.path_of(base.name)) or path.is_dir()
    return Provenance(base_model=None if is_folder else base.name)
