"""The files of a model that the user names: a folder, or a repository on the Hugging Face Hub."""

import re
from pathlib import Path
from typing import Any

from ernie_jax.errors import UserError
from ernie_jax.io import files


class ModelFiles:
    def __init__(self, name: str | Path) -> None:
        self.name, folder = str(name), files.path_of(name)
        self._folder = folder if files.is_remote(folder) or folder.is_dir() else None
        self._offline_hint = ""
        # Only "owner/model" goes to the Hub, so that a mistyped folder does not reach the network.
        is_hub_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", self.name) and not folder.parent.is_dir()
        if not (self._folder or is_hub_name):
            hint = " A Hugging Face name has an owner, as in google-bert/bert-base-uncased."
            raise UserError(f"{name}: no such folder.{files.suggest_path(folder) or hint}")

    def find(self, file: str) -> Path | None:
        if self._folder:
            return self._folder / file if files.is_file(self._folder / file) else None
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.name, file))
        except Exception as error:  # Its HTTP errors have no common base across versions.
            reason = f"cannot fetch its {file}: {str(error).splitlines()[0]}"
            if not isinstance(error, errors.EntryNotFoundError):
                raise UserError(f"{self.name}: {reason}") from None
            # Offline, or through a mirror, an absent file looks like an unreachable one.
            if isinstance(error, errors.LocalEntryNotFoundError):
                self._offline_hint = f" Or the Hub is out of reach: {reason}"
            return None

    def missing_error(self, what: str) -> UserError:
        return UserError(f"{self.name} {what}.{self._offline_hint}")

    def settings(self, file: str) -> dict[str, Any]:
        """Returns the object in a JSON file, or an empty dictionary if there is no such file."""
        content = files.read_json(path) if (path := self.find(file)) else {}
        if not isinstance(content, dict):
            raise UserError(f"{path} must hold a JSON object.")
        return content
