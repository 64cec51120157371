"""Checks of a stored run that need more than its own schema: its objectives, method and weights."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ernie_jax import stored
from ernie_jax.train.run_folder import MANIFEST, RunFolder


def require_method(folder: RunFolder) -> None:
    if "tuning" in folder.manifest:
        from ernie_jax.adapt import methods  # Slow, and a pre-training run does without.

        methods.require_sound(folder.manifest["tuning"], folder.path / MANIFEST)


def require_objectives(folder: RunFolder, classes: Iterable[Any]) -> None:
    for cls in classes:
        # A user's own objective may have taken a built-in one's name, and have other fields.
        given = folder.manifest["objectives"].get(cls.name, {})
        schema = stored.fields_of(cls, optional=cls.__dataclass_fields__)
        known = {name: given[name] for name in schema.__struct_fields__ if name in given}
        stored.convert(known, schema, folder.path / MANIFEST, f"$.objectives.{cls.name}")


def require_weights(folder: RunFolder, weights: Mapping[str, np.ndarray]) -> None:
    """Or an encoder with an edited shape would be filled up with random weights, or cut short."""
    if "encoder.tokens" not in weights:  # A soft prompt's checkpoint holds only the prompt.
        return
    encoder = folder.encoder
    layers = {name.split(".")[2] for name in weights if name.startswith("encoder.layers.")}
    rows, width = weights["encoder.tokens"].shape
    for field, said, found in (
        ("layers", encoder.layers, len(layers)),
        ("pieces", encoder.padded_pieces, rows),
        ("width", encoder.table_width, width),
    ):
        if said != found:
            why = f"The weights have {found}, not {said} - at `$.encoder.{field}`"
            raise stored.misfit(folder.path / MANIFEST, why)
