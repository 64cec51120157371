"""The one way to open a model, whichever command needs it."""

from dataclasses import replace
from pathlib import Path

from ernie_jax.errors import UserError, require
from ernie_jax.io import files
from ernie_jax.io.model_files import ModelFiles
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.train.storage.run_folder import MANIFEST, RunFolder
from ernie_jax.train.storage.saved_model import read_model, require_objectives


def open_model(name: str | Path) -> Pretrained:
    """`name` is a run, a tuned folder, an exported folder or a Hugging Face name."""
    require(isinstance(name, str | Path), "Give the model's folder or name, not a loaded model.")
    folder = RunFolder(files.path_of(name))
    require(not files.is_file(folder.path), f"{name} is a file; a model is a folder.")
    if not folder.exists:
        from ernie_jax.hub.load import load

        return load(ModelFiles(name))
    model = replace(open_run(folder), name=str(name))
    is_prompt = model.tuning.get("method") == "prompt"
    require(
        not is_prompt, f"{name} holds a soft prompt, not a model. Once finished, predict takes it."
    )
    from ernie_jax.tasks.catalog import BUILT_IN

    require_objectives(folder, BUILT_IN)
    return model


def open_run(folder: RunFolder, step: int | None = None) -> Pretrained:
    if "tuning" in folder.manifest:
        from ernie_jax.adapt import methods  # Slow, and a pre-training run does without.

        methods.require_valid(folder.manifest["tuning"], folder.path / MANIFEST)
    return read_model(folder, step)


def open_model_or_prompt(name: str | Path, base: str | Path | None = None) -> Pretrained:
    """A soft prompt is joined to the model that it was tuned for, which may now be at `base`."""
    from ernie_jax.adapt.prompts.stored import StoredPrompt

    if not (prompt := StoredPrompt.find(name)):
        model = open_model(name)
        require(not base, f"--model is for a soft prompt, and {name} is not one.")
        return model
    try:
        model = open_model(base or prompt.model)
    except UserError as error:
        advice = " That is the prompt's model; if it has moved, give predict --model."
        raise UserError(f"{error}{'' if base else advice}") from None
    return replace(prompt.joined_to(model), name=str(name))
