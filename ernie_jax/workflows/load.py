"""`load`: a model that stays loaded and compiled."""

from pathlib import Path

from ernie_jax.adapt import methods
from ernie_jax.adapt.loaded import LoadedModel
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.settings.downstream import configure
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.workflows.opening import open_model_or_prompt


def load(
    name: str | Path,
    *,
    model: str | Path | None = None,
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
    quiet: bool = False,
) -> LoadedModel:
    """Loads a model that stays on its devices, compiled, from call to call.

    Args:
        name: A run, a tuned folder, a soft prompt, an exported folder or a Hugging Face name.
        model: For a soft prompt, where the model that it steers is, if that has moved.
        gin_files: Gin files to load, ours or yours, as with `--gin_file`.
        gin_bindings: Settings by name, or gin statements, as with `--gin.NAME=VALUE`.
        quiet: Prints no notes on empty or truncated texts.

    Returns:
        A `LoadedModel`, with `predict`, `embed` and `fill_mask`.
    """
    return on_devices(open_model_or_prompt(name, model), gin_files, gin_bindings, Terminal(quiet))


def on_devices(
    model: Pretrained, files: gin_config.GinFiles, bindings: gin_config.Bindings, terminal: Terminal
) -> LoadedModel:
    if model.tuning and model.run and model.step < RunFolder(model.run).manifest["steps"]:
        terminal.note(f"{model.name} is unfinished; this is its best epoch so far.")
    kind = methods.restore(model.tuning) if model.tuning else None
    setup = configure(model, files, bindings, kind.bindings() if kind else None)
    return LoadedModel(setup, kind, terminal.note)
