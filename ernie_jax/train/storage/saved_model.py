"""Reading a run's checkpoint as a model."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.errors import UserError
from ernie_jax.io import stored
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.train.storage.run_folder import MANIFEST, RunFolder


def read_model(folder: RunFolder, step: int | None = None) -> Pretrained:
    """Reads the checkpoint of `step`, or the newest."""
    encoder = folder.encoder
    checkpoint = folder.checkpoint(step)
    step, tuning = int(checkpoint.name), folder.manifest.get("tuning", {})
    if step < tuning.get("first_epoch", 0):
        raise UserError(f"{folder.path} has not finished an epoch. Repeat its finetune command.")

    from ernie_jax.train.storage.checkpoints import read_item  # Slow, so after the checks.

    parameters, vocabulary = read_item(checkpoint), Vocabulary.load(folder.path)
    _require_weights(folder, parameters)
    task = folder.masking_task(step)
    return Pretrained(
        str(folder.path),
        encoder,
        folder.heads,
        parameters,
        vocabulary,
        folder.tasks,
        task,
        folder.init.get("format", "ernie"),
        folder.manifest["objectives"],
        tuning and tuning | {"length": folder.manifest["seq_len"]},
        folder.path,
        step,
    )


def require_objectives(folder: RunFolder, classes: Iterable[Any]) -> None:
    for cls in classes:
        # A user's own objective may have taken a built-in one's name, and have other fields.
        given = folder.manifest["objectives"].get(cls.name, {})
        schema = stored.fields_of(cls, optional=cls.__dataclass_fields__)
        known = {name: given[name] for name in schema.__struct_fields__ if name in given}
        stored.convert(known, schema, folder.path / MANIFEST, f"$.objectives.{cls.name}")


def _require_weights(folder: RunFolder, weights: Mapping[str, np.ndarray]) -> None:
    """Refuses an edited shape, which would be filled up with random weights or cut short."""
    if "encoder.tokens" not in weights:  # A soft prompt's checkpoint holds only the prompt.
        return
    encoder = folder.encoder
    layers = {name.split(".")[2] for name in weights if name.startswith("encoder.layers.")}
    rows, width = weights["encoder.tokens"].shape
    for field, said, found in (
        ("layers", encoder.layers, len(layers)),
        ("vocab_size", encoder.padded_vocab_size, rows),
        ("width", encoder.table_width, width),
    ):
        if said != found:
            why = f"The weights have {found}, not {said} - at `$.encoder.{field}`"
            raise stored.invalid_file(folder.path / MANIFEST, why)
