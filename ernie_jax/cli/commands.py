"""Each command's flags. The work is in `ernie_jax.workflows`."""

from typing import Annotated

import typer
from typer import Argument, Option

import ernie_jax
from ernie_jax.cli import dialogue, downstream, launch
from ernie_jax.cli.options import Bindings, Encoding, GinFiles, Model, keywords
from ernie_jax.errors import Status

app = typer.Typer(
    help="Pre-train text encoders the ERNIE 2.0 way: prepare, pretrain, export.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(downstream.app)
app.add_typer(dialogue.app, name="dialogue")
app.add_typer(launch.app, name="launch")

CorpusFolder = Annotated[str, Argument(help="A folder made by prepare.")]
Corpora = Annotated[
    list[str], Argument(metavar="CORPUS[:WEIGHT]...", help="Folders made by prepare.")
]
Init = Annotated[
    str | None, Option(metavar="MODEL", help="Start from a run, a model or a Hugging Face name.")
]
AddTasks = Annotated[
    list[str] | None, Option("--add-task", help="Extend the --init run with this task.")
]
# Accepted and ignored, so that scripts can pass the same flags to every command.
UnusedGinFiles = Annotated[list[str] | None, Option("--gin_file", hidden=True)]
UnusedBindings = Annotated[list[str] | None, Option("--gin", hidden=True)]


@app.command()
def prepare(
    inputs: Annotated[
        list[str], Argument(help="Files, folders, globs, gs:// paths, hf:NAME or tfds:NAME.")
    ],
    out: Annotated[str, Option(help="The corpus folder to make.")],
    vocab_size: Annotated[int | None, Option(help="The size limit of a new vocabulary.")] = None,
    tokenizer: Annotated[
        str | None, Option(help="Use the tokenizer of this Hugging Face model or corpus.")
    ] = None,
    cased: Annotated[bool, Option("--cased", help="Keep capitals in a new vocabulary.")] = False,
    clicks: Annotated[str | None, Option(help="A log with query, title and clicked.")] = None,
    entities: Annotated[str | None, Option(help="A list of names, one per line.")] = None,
    entity_field: Annotated[str | None, Option(help="The field that holds entity spans.")] = None,
    spacy: Annotated[str | None, Option(help="A spaCy pipeline that finds entities.")] = None,
    entity_rules: Annotated[
        bool, Option("--entity-rules", help="Use the built-in rules beside your entities.")
    ] = False,
    validation: Annotated[str | None, Option(help="Hold out this text, not a sample.")] = None,
    limit: Annotated[int | None, Option(help="Read only this many documents.")] = None,
    keep_repeats: Annotated[
        bool, Option("--keep-repeats", help="Train on every copy of a repeated document.")
    ] = False,
    workers: Annotated[int | None, Option(help="Processes; by default one per core.")] = None,
    documents: Annotated[
        str | None,
        Option(
            metavar="file|block|sentences|line|wikiextractor",
            help="What a document is in plain text.",
        ),
    ] = None,
    text_field: Annotated[str | None, Option(help="The field that holds the text.")] = None,
    encoding: Encoding = "utf-8",
    beam: Annotated[bool, Option("--beam", help="Run on Apache Beam.")] = False,
    beam_options: Annotated[
        list[str] | None,
        Option("--beam-option", metavar="--NAME=VALUE", help="A Beam pipeline option."),
    ] = None,
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
) -> None:
    """Turn text into a tokenized, annotated corpus."""
    ernie_jax.prepare(**keywords(locals()))


@app.command()
def pretrain(
    corpus: Corpora,
    out: Annotated[str, Option(help="The run folder to make or resume.")],
    init: Init = None,
    add_tasks: AddTasks = None,
    minutes: Annotated[
        float | None, Option(help="Choose the size and the steps to take this long.")
    ] = None,
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
    coordinator: Annotated[
        str | None,
        Option(metavar="HOST:PORT|auto", help="The first host.", envvar="ERNIE_JAX_COORDINATOR"),
    ] = None,
    processes: Annotated[
        int | None, Option(help="The number of hosts.", envvar="ERNIE_JAX_PROCESSES")
    ] = None,
    process_id: Annotated[
        int | None, Option(help="This host's index, from 0.", envvar="ERNIE_JAX_PROCESS_ID")
    ] = None,
    host_timeout: Annotated[
        int, Option(help="Seconds until a silent host is lost.", envvar="ERNIE_JAX_HOST_TIMEOUT")
    ] = 60,
) -> None:
    """Train an encoder, or resume its run.

    Everyday settings: --gin.TRAIN_STEPS=N, and likewise BATCH_SIZE, SEQ_LEN, SEED,
    LEARNING_RATE and CHECKPOINT_EVERY.
    """
    ernie_jax.pretrain(**keywords(locals()))


@app.command()
def plan(
    corpus: Corpora,
    topology: Annotated[str, Option(help="Such as v5e-256, 4xv5e-256, h100-64, or local.")],
    mfu: Annotated[float, Option(help="The share of the chips' rated speed to assume.")] = 0.4,
    init: Init = None,
    add_tasks: AddTasks = None,
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
) -> None:
    """Estimate a run's memory, network traffic and hours, without an accelerator.

    Give it the gin flags that pretrain will get. It exits with 2 if the run would not fit.
    """
    figures = ernie_jax.plan(**keywords(locals()))
    if figures["fits"] is False:
        raise typer.Exit(Status.MISTAKE.value)


@app.command()
def export(
    run: Annotated[str, Argument(help="A folder made by pretrain or finetune.")],
    out: Annotated[str, Option(help="The model folder to make.")],
    step: Annotated[int | None, Option(help="The checkpoint; by default the newest.")] = None,
    format: Annotated[
        str | None,
        Option(metavar="NAME", help="modernbert, ernie, bert, roberta or electra."),
    ] = None,
    gin_files: UnusedGinFiles = None,
    gin_bindings: UnusedBindings = None,
) -> None:
    """Write a run's model as a Hugging Face folder."""
    ernie_jax.export(run, out, step=step, format=format)


@app.command()
def evaluate(
    model: Model,
    corpus: CorpusFolder,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
) -> None:
    """Score a model on a corpus's held-out text, always on the same examples."""
    ernie_jax.evaluate(**keywords(locals()))


@app.command()
def check(
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    gin_files: UnusedGinFiles = None,
    gin_bindings: UnusedBindings = None,
) -> None:
    """Test this hardware's kernels and training loop, and time them. Exits with 1 on a fault."""
    if not ernie_jax.check(as_json=as_json)["passed"]:
        raise typer.Exit(Status.FAILED.value)


@app.command()
def report(
    runs: Annotated[list[str], Argument(help="Folders made by pretrain, finished or not.")],
    out: Annotated[
        str | None, Option(metavar="FILE", help="The page to write; by default report.html.")
    ] = None,
    gin_files: UnusedGinFiles = None,
    gin_bindings: UnusedBindings = None,
) -> None:
    """Draw runs' schedules, scores, forgetting and speed on one HTML page."""
    ernie_jax.report(runs, out)


@app.command()
def show(
    corpus: CorpusFolder,
    task: Annotated[str, Option(help="An objective, or several joined by +.")],
    count: Annotated[int, Option(help="How many examples.")] = 3,
    as_json: Annotated[bool, Option("--json", help="One JSON object per line.")] = False,
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
) -> None:
    """Print a task's examples with their labels."""
    ernie_jax.show(**keywords(locals()))


@app.command()
def demo(
    out: Annotated[str | None, Option(help="Where to work; by default a new folder.")] = None,
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
) -> None:
    """Train a tiny model on Python's own documentation."""
    ernie_jax.demo(**keywords(locals()))
