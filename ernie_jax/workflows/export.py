"""`export`: a run to a Hugging Face folder."""

from pathlib import Path

from ernie_jax.errors import require_among
from ernie_jax.hub import export as hub
from ernie_jax.io import files, folders
from ernie_jax.report.terminal import Terminal
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.workflows.opening import open_run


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
    model = open_run(folder := RunFolder(files.path_of(run)), step)
    format, step = hub.choose_format(model, format), model.step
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
