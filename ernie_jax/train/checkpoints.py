"""Orbax checkpoints. The weights are an item of their own, so they can be read alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from ernie_jax.errors import DivergedError, UserError


class Checkpoints:
    def __init__(self, folder: Path, kept: int) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=kept, cleanup_tmp_directories=True)
        self._folder = folder
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    @property
    def latest(self) -> int:
        """The newest whole checkpoint's step, or 0."""
        return self._manager.latest_step() or 0

    def save(self, step: int, items: dict[str, Any]) -> None:
        """Returns once the arrays are off the devices; the files are written in the background."""
        if not _all_finite(items):
            raise DivergedError(f"The weights after step {step} are not finite.")
        parts = {name: ocp.args.StandardSave(tree) for name, tree in items.items()}
        self._manager.save(step, args=ocp.args.Composite(**parts), force=True)

    def restore(self, step: int, abstract: dict[str, Any]) -> dict[str, Any]:
        """Reads each item into its abstract tree's shardings, whatever mesh saved it."""
        parts = {name: ocp.args.StandardRestore(tree) for name, tree in abstract.items()}
        with _naming_damage(self._folder / str(step)):
            return dict(self._manager.restore(step, args=ocp.args.Composite(**parts)))

    def close(self) -> None:
        """Waits for the last save."""
        self._manager.close()


def read_parameters(checkpoint: Path) -> dict[str, np.ndarray]:
    """One checkpoint's weights, on the host."""
    path, reader = epath.Path(checkpoint.resolve()) / "parameters", ocp.PyTreeCheckpointHandler()
    with _naming_damage(checkpoint):
        names = reader.metadata(path).tree
        as_numpy = {name: ocp.RestoreArgs(restore_type=np.ndarray) for name in names}
        return dict(reader.restore(path, args=ocp.args.PyTreeRestore(restore_args=as_numpy)))


@contextmanager
def _naming_damage(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax wraps what TensorStore raises in a bare Exception.
        raise UserError(
            f"The checkpoint {checkpoint} cannot be read ({str(error).splitlines()[0][:200]}). "
            "Move it away to use the one before."
        ) from None


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()
