"""Storing a soft prompt as one small file, which names the model that it was tuned for."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np

from ernie_jax.adapt import methods
from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.prompts.virtual_tokens import VIRTUAL_TOKENS
from ernie_jax.errors import UserError
from ernie_jax.io import files, stored, tensor_files
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.train.storage.schema import Tuning

FILE, VERSION = "prompt.safetensors", 1


class _Metadata(TypedDict):
    model: stored.Name
    checksum: stored.Name
    tuning: Tuning


class StoredPrompt(NamedTuple):
    vectors: np.ndarray
    model: str
    checksum: str  # The checksum of that model's weights.
    tuning: dict[str, Any]  # The same record as in a tuned model.

    def write(self, folder: Path) -> None:
        metadata = {"model": self.model, "checksum": self.checksum, "tuning": self.tuning}
        tensor_files.write(folder / FILE, {"prompt": self.vectors}, metadata, VERSION)

    @classmethod
    def find(cls, name: str | Path) -> Self | None:
        """Reads a prompt from a file or from its folder. Returns None if there is no prompt."""
        path = files.path_of(name)
        path = path if files.is_file(path) else path / FILE
        if not files.is_file(path) or path.suffix != ".safetensors":
            return None
        vectors, metadata = tensor_files.read(path, "prompt", VERSION, _Metadata)
        tuning = metadata["tuning"]
        methods.require_valid(tuning, path)
        if tuning["method"] != "prompt" or tuning["settings"]["length"] != len(vectors):
            raise stored.invalid_file(
                path, f"Not a prompt of {len(vectors)} vectors - at `$.tuning`"
            )
        return cls(vectors, **metadata)

    @classmethod
    def of(cls, tuned: Pretrained, base: Pretrained) -> Self:
        """Extracts a tuned prompt. A local base model is recorded by its absolute path."""
        path = files.path_of(base.name)
        name = str(path.resolve()) if not files.is_remote(path) and path.is_dir() else base.name
        return cls(tuned.parameters[VIRTUAL_TOKENS], name, base.checksum, dict(tuned.tuning))

    def joined_to(self, base: Pretrained) -> Pretrained:
        self.require(base)
        model = base.with_only_head("vocabulary", HEAD).with_weights({VIRTUAL_TOKENS: self.vectors})
        return replace(model, tuning=self.tuning, run=None)

    def require(self, model: Pretrained) -> None:
        if model.checksum != self.checksum:
            raise UserError(
                f"{model.name} does not have the weights that the prompt was tuned for, "
                f"which were then in {self.model}."
            )
