"""The flags of `finetune`, `meta-prompt`, `predict` and `embed`."""

import json
from typing import Annotated

import typer
from typer import Argument, Option

import ernie_jax
from ernie_jax.cli.options import Bindings, Encoding, GinFiles, Model, Out, keywords
from ernie_jax.errors import UserError, require

app = typer.Typer()

# JSON allows these in a string, but `splitlines` and its like would break the row there.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_HUB = "hf:NAME[:CONFIG][@SPLIT]"

Texts = Annotated[str, Argument(help=f"A table, plain text with one text a line, or {_HUB}.")]
TextFields = Annotated[
    list[str] | None, Option(help="The text's column, by name or number; twice for a pair.")
]
LabelField = Annotated[str | None, Option(help="The label's column, by name or number.")]
Names = Annotated[
    list[str] | None,
    Option("--name", metavar="LABEL=WORDS", help="What to call a label; by default, itself."),
]


def _names(values: list[str] | None) -> dict[str, str]:
    for value in values or ():
        require("=" in value, f"--name takes LABEL=WORDS; got {value!r}.")
    return dict(value.rsplit("=", 1) for value in values or ())


def _thresholds(values: list[str]) -> dict[str, float]:
    """Parses `--threshold`. The threshold for all labels has the empty name."""
    try:
        return {label: float(x) for label, _, x in (value.rpartition("=") for value in values)}
    except ValueError:
        raise UserError(f"--threshold takes a number, or LABEL=NUMBER; got {values}.") from None


@app.command()
def finetune(
    model: Model,
    train: Annotated[
        str,
        Option(metavar="FILE", help=f"Labelled examples to learn from, or {_HUB}."),
    ],
    out: Out,
    dev: Annotated[
        str | None,
        Option(metavar="FILE", help="Examples that choose the best epoch; by default held out."),
    ] = None,
    method: Annotated[
        str | None, Option(metavar="head|dpt|prompt|mle|cont", help="By default a new head.")
    ] = None,
    epochs: Annotated[int | None, Option(help="By default 3, or more for a small set.")] = None,
    shots: Annotated[int | None, Option(help="Train on this many examples of each label.")] = None,
    names: Names = None,
    cue: Annotated[str | None, Option(help="For dpt: the word before the names.")] = None,
    prompt: Annotated[str | None, Option(help="For prompt: a prompt to start from.")] = None,
    kind: Annotated[
        str | None,
        Option(
            metavar="classification|regression|ranking|tagging|answering|generation",
            help="By default inferred from the columns.",
        ),
    ] = None,
    text_field: TextFields = None,
    label_field: LabelField = None,
    encoding: Encoding = "utf-8",
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
) -> None:
    """Tune an encoder on labelled examples.

    Everyday settings: --gin.LEARNING_RATE=X, and likewise BATCH_SIZE, SEQ_LEN and SEED.
    """
    ernie_jax.finetune(**keywords(locals(), names=_names(names)))


@app.command()
def meta_prompt(
    model: Model,
    pool: Annotated[str, Option(metavar="FILE", help="Labelled texts; raw with --labeller.")],
    out: Out,
    method: Annotated[str, Option(metavar="maml|first-order|ppt", help="The algorithm.")] = "maml",
    clustering: Annotated[
        str, Option(metavar="kmeans|lda|random|label", help="How to split the pool into tasks.")
    ] = "kmeans",
    tasks: Annotated[int, Option(help="The number of tasks.")] = 10,
    embedder: Annotated[str | None, Option(help="The model for k-means; by default MODEL.")] = None,
    labeller: Annotated[str | None, Option(help="A tuned classifier to label the pool.")] = None,
    threshold: Annotated[
        list[str] | None,
        Option(metavar="[LABEL=]X", help="The probability that a label must exceed."),
    ] = None,
    names: Names = None,
    epochs: Annotated[int | None, Option(help="By default 3.")] = None,
    text_field: TextFields = None,
    label_field: LabelField = None,
    encoding: Encoding = "utf-8",
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
) -> None:
    """Pre-train a soft prompt, for finetune --method prompt to start from."""
    thresholds = _thresholds(threshold or [])
    ernie_jax.meta_prompt(
        **keywords(locals(), threshold=thresholds.pop("", None), names=_names(names))
    )


@app.command()
def predict(
    tuned: Annotated[str, Argument(help="A folder made by finetune, or a prompt's file.")],
    file: Texts,
    model: Annotated[str | None, Option(help="Where a prompt's model is, if it moved.")] = None,
    text_field: TextFields = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to copy into each result.")
    ] = None,
    beams: Annotated[int | None, Option(help="For generation: by default 4; 1 is greedy.")] = None,
    top_p: Annotated[float | None, Option(help="For generation: sample instead.")] = None,
    all_scores: Annotated[
        bool, Option("--all-scores", help="Give every label's probability.")
    ] = False,
    encoding: Encoding = "utf-8",
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
) -> None:
    """Print a tuned model's answer for each row, as JSON Lines."""
    from ernie_jax.workflows.predict import predict_chunks  # Imports JAX, which --help must not.

    flags = {"beams": beams, "top_p": top_p}
    bindings = [f"Decoding.{name} = {value}" for name, value in flags.items() if value is not None]
    settings = gin_files or (), [*bindings, *(gin_bindings or ())]
    for chunk in predict_chunks(
        tuned, file, model, text_field or (), keep or (), encoding, all_scores, *settings
    ):
        lines = "\n".join(json.dumps(row, ensure_ascii=False, default=str) for row in chunk)
        print(lines.translate(_LINE_ENDS))


@app.command()
def embed(
    model: Model,
    file: Texts,
    out: Annotated[str, Option(metavar="VECTORS.npy", help="The file to make.")],
    pooling: Annotated[str, Option(metavar="mean|cls", help="How to pool the states.")] = "mean",
    text_field: Annotated[str | None, Option(help="The text's column, by name or number.")] = None,
    encoding: Encoding = "utf-8",
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
) -> None:
    """Write a vector for each text."""
    ernie_jax.embed(
        model,
        file,
        out,
        pooling=pooling,
        text_field=text_field or (),
        encoding=encoding,
        gin_files=gin_files or (),
        gin_bindings=gin_bindings or (),
    )
