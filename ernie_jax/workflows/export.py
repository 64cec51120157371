"""`export`: writes a run as a Hugging Face model folder."""

from pathlib import Path

from ernie_jax.errors import require_among
from ernie_jax.hub import export as hub
from ernie_jax.io import files, folders
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.report import model_card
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
    """Writes a checkpoint as a folder that transformers loads and `hf upload` publishes.

    The folder holds the weights, the tokenizer, `config.json` and a model card, `README.md`.

    Args:
        run: The folder of a pre-training run or of a tuned model.
        out: The folder to write. It must be new or empty.
        step: The step of the checkpoint to export. By default, the newest.
        format: "ernie", "bert", "roberta", "electra" or "modernbert". The modern block is always
            written as ModernBERT. For the ERNIE block, the default is ELECTRA if the model detects
            replaced tokens and has no masked-LM head, else the format of the model that the run
            started from, else ERNIE.
        quiet: Whether to print nothing.

    Returns:
        The path of `out`.

    Raises:
        UserError: If `out` is not empty, the run has no such checkpoint, or the format cannot hold
            the model.
    """
    require_among("--format", format, (None, *hub.FORMATS))
    out = files.path_of(out)
    folders.require_empty(out)
    model = open_run(folder := RunFolder(files.path_of(run)), step)
    format, step = hub.choose_format(model, format), model.step
    model = model.detecting() if format == "electra" else model
    head = hub.class_suffix(model, format)
    card = model_card.render(folder, step, format, head, _selection_metric(model))
    with folders.new_folder(out, last=hub.CONFIG) as staging:
        files.write_text(staging / model_card.FILE, card)
        hub.write(model, staging, format)
    terminal = Terminal(quiet)
    if model.tuning:
        so_far = " so far" * (step < folder.manifest["steps"])
        terminal.say(f"Exported the best epoch{so_far} of {run} to {out}, as {format}.")
        return out
    terminal.say(f"Exported step {step:,} of {run} to {out}, as {format}.")
    terminal.say(f"Its default task is {model.tasks[model.default_task]}.")
    if not head and format == "electra":
        terminal.say("The run detects no replaced tokens, so it has no head: use AutoModel.")
    elif not head:
        terminal.say("The run trained no masking, so it has no masked-LM head: use AutoModel.")
    return out


def _selection_metric(model: Pretrained) -> str | None:
    """Returns the dev metric that chose a tuned model's epoch."""
    if not model.tuning:
        return None
    from ernie_jax.adapt import methods  # Slow to import, and only a tuned model needs it.

    return methods.restore(model.tuning).metric
