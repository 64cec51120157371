"""What a user has asked of `pretrain` or `plan`, before any default is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass

from ernie_jax.corpus.store.blend import Blend, Corpora, blend_of
from ernie_jax.errors import require
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.settings import gin_config

_MOST_MINUTES = 1e6


@dataclass(frozen=True)
class PretrainArguments:
    blend: Blend
    init: Pretrained | None
    added_tasks: Sequence[str]
    gin_files: gin_config.GinFiles
    gin_bindings: gin_config.Bindings
    given: set[str]  # The names of the settings in those.
    minutes: float | None

    @classmethod
    def parse(
        cls,
        corpora: Corpora,
        init: Pretrained | None,
        add_tasks: Sequence[str],
        gin_files: gin_config.GinFiles,
        gin_bindings: gin_config.Bindings,
        minutes: float | None = None,
    ) -> "PretrainArguments":
        added = [add_tasks] if isinstance(add_tasks, str) else list(add_tasks)
        require(bool(init) or not added, "--add-task needs --init RUN, the run to extend.")
        require(
            minutes is None or 0 < minutes <= _MOST_MINUTES,
            f"--minutes must be above 0, and at most {_MOST_MINUTES:,.0f}; got {minutes}.",
        )
        blend = blend_of(corpora)
        given = gin_config.given_names(gin_files, gin_bindings)
        return cls(blend, init, added, gin_files, gin_bindings, given, minutes)

    def load(self, defaults: gin_config.Defaults) -> gin_config.Settings:
        loaded = gin_config.load(self.gin_files, self.gin_bindings, defaults)
        values = (layer for layer in reversed(defaults) if not isinstance(layer, str))
        steps = next((layer["TRAIN_STEPS"] for layer in values if "TRAIN_STEPS" in layer), None)
        if steps and not loaded.run.has_budget:
            # A user's TRAIN_STEPS = None leaves the choice to us, and must not undo it.
            defaults = [*defaults, {"Run.steps": steps}]
            return gin_config.load(self.gin_files, self.gin_bindings, defaults)
        return loaded
