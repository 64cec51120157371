"""`export`: a run to a Hugging Face folder."""

from pathlib import Path

from ernie_jax import files, folders
from ernie_jax.corpus.vocabulary import Vocabulary
from ernie_jax.errors import UserError, require_among
from ernie_jax.hub import export as hub
from ernie_jax.hub.trained import Trained
from ernie_jax.train.run_folder import RunFolder
from ernie_jax.workflows import soundness
from ernie_jax.workflows.terminal import Terminal


def export(
    run: str | Path,
    out: str | Path,
    *,
    step: int | None = None,
    format: str | None = None,
    quiet: bool = False,
) -> Path:
    """Writes the run's newest checkpoint, or that of `step`, for transformers.

    The modern block is written as ModernBERT. For ERNIE's, the default is ELECTRA for a model that
    detects replaced tokens and has no masked-LM head, else the kind of model that the run started
    from, else ERNIE.
    """
    require_among("--format", format, (None, *hub.FORMATS))
    out = files.path_of(out)
    folders.require_empty(out)
    model, step = load_trained(folder := RunFolder(files.path_of(run)), step)
    if (method := model.tuning.get("method", "head")) != "head":
        raise UserError(f"transformers has no class for --method {method}; use ernie-jax predict.")
    possible = [name for name in hub.FORMATS if not model.objection(name)]
    usual = "electra" if model.detecting_head and not model.masking_head else model.format
    format = format or (usual if usual in possible else next(iter(possible), usual))
    if objection := model.objection(format):
        others = f" Use --format {' or '.join(possible)}." * bool(possible)
        raise UserError(f"transformers' {format} cannot hold this model: {objection}.{others}")
    model = model.detecting() if format == "electra" else model
    with folders.new_folder(out, last=hub.CONFIG) as staging:
        hub.write(model, staging, format)
    terminal = Terminal(quiet)
    if model.tuning:
        so_far = " so far" * (step < folder.manifest["steps"])
        terminal.say(f"Exported the best epoch{so_far} of {run} to {out}, as {format}.")
        return out
    terminal.say(f"Exported step {step:,} of {run} to {out}, as {format}.")
    terminal.say(f"Its default task is {model.tasks[model.default_task]}.")
    if format == "electra":
        if not model.detecting_head:
            terminal.say("The run detects no replaced tokens, so it has no head: use AutoModel.")
    elif not model.masking_head:
        terminal.say("The run trained no masking, so it has no masked-LM head: use AutoModel.")
    return out


def load_trained(folder: RunFolder, step: int | None = None) -> tuple[Trained, int]:
    """A checkpoint with all that is needed to use it, and its step."""
    encoder = folder.encoder
    checkpoint = folder.checkpoint(step)
    step, tuning = int(checkpoint.name), folder.manifest.get("tuning", {})
    if step < tuning.get("first_epoch", 0):
        raise UserError(f"{folder.path} has not finished an epoch. Repeat its finetune command.")

    from ernie_jax.train.checkpoints import read_item  # Slow, so after the checks.

    soundness.require_method(folder)
    parameters, vocabulary = read_item(checkpoint), Vocabulary.load(folder.path)
    soundness.require_weights(folder, parameters)
    task = folder.masking_task(step)
    return Trained(
        encoder,
        folder.heads,
        parameters,
        vocabulary,
        folder.tasks,
        task,
        folder.init.get("format", "ernie"),
        folder.manifest["objectives"],
        tuning and tuning | {"length": folder.manifest["seq_len"]},
    ), step
