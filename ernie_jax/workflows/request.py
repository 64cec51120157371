"""What a user has asked of `pretrain` or `plan`, before any default is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ernie_jax.corpus.blend import Blend, Corpora, blend_of
from ernie_jax.errors import require
from ernie_jax.workflows import settings
from ernie_jax.workflows.start import Start

_MOST_MINUTES = 1e6


@dataclass(frozen=True)
class Request:
    blend: Blend
    start: Start | None
    added_tasks: Sequence[str]
    gin_files: settings.GinFiles
    gin_bindings: settings.Bindings
    given: set[str]  # The names of the settings in those.
    minutes: float | None

    @classmethod
    def read(
        cls,
        corpora: Corpora,
        init: str | Path | None,
        add_tasks: Sequence[str],
        gin_files: settings.GinFiles,
        gin_bindings: settings.Bindings,
        minutes: float | None = None,
    ) -> "Request":
        added = [add_tasks] if isinstance(add_tasks, str) else list(add_tasks)
        require(bool(init) or not added, "--add-task needs --init RUN, the run to extend.")
        require(
            minutes is None or 0 < minutes <= _MOST_MINUTES,
            f"--minutes must be above 0, and at most {_MOST_MINUTES:,.0f}; got {minutes}.",
        )
        blend, start = blend_of(corpora), Start.open(init) if init else None
        given = settings.given_names(gin_files, gin_bindings)
        return cls(blend, start, added, gin_files, gin_bindings, given, minutes)

    def load(self, defaults: settings.Defaults) -> settings.Settings:
        loaded = settings.load(self.gin_files, self.gin_bindings, defaults)
        values = (layer for layer in reversed(defaults) if not isinstance(layer, str))
        steps = next((layer["TRAIN_STEPS"] for layer in values if "TRAIN_STEPS" in layer), None)
        if steps and not loaded.run.has_budget:
            # A user's TRAIN_STEPS = None leaves the choice to us, and must not undo it.
            defaults = [*defaults, {"Run.steps": steps}]
            return settings.load(self.gin_files, self.gin_bindings, defaults)
        return loaded
