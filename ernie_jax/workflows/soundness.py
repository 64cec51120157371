"""Checks of a stored run that need more than its own schema: its objectives, method and weights."""

from collections.abc import Mapping

import numpy as np

from ernie_jax import stored
from ernie_jax.adapt import methods
from ernie_jax.tasks.catalog import BUILT_IN
from ernie_jax.train.run_folder import MANIFEST, RunFolder
from ernie_jax.train.trainer import blueprint_of


def require_settings(folder: RunFolder) -> None:
    path, manifest = folder.path / MANIFEST, folder.manifest
    if "tuning" in manifest:
        methods.require_sound(manifest["tuning"], path)
    for cls in BUILT_IN:
        # A user's own objective may have taken a built-in one's name, and have other fields.
        given = manifest["objectives"].get(cls.name, {})
        schema = stored.fields_of(cls, optional=cls.__dataclass_fields__)
        known = {name: given[name] for name in schema.__struct_fields__ if name in given}
        stored.convert(known, schema, path, f"$.objectives.{cls.name}")


def require_weights(folder: RunFolder, weights: Mapping[str, np.ndarray]) -> None:
    """Or an encoder with an edited shape would be filled up with random weights, or cut short."""
    wanted = blueprint_of(folder.encoder, []).shapes
    for name in sorted(wanted.keys() | weights.keys()):
        there, here = (some[name].shape if name in some else "none" for some in (weights, wanted))
        if name.startswith("encoder.") and there != here:
            why = f"The shape of {name} would be {here}, but is {there} - at `$.encoder`"
            raise stored.misfit(folder.path / MANIFEST, why)
