"""The flags of `dialogue train`, `reply` and `evaluate`."""

import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

import ernie_jax
from ernie_jax.cli.options import Bindings, Encoding, GinFiles, Model, Out, keywords
from ernie_jax.errors import require

app = typer.Typer(
    help="Simulate a speaker who works given words into a conversation.", no_args_is_help=True
)

Folder = Annotated[str, Argument(help="A folder made by dialogue train.")]
_METHODS = "guided|retrieval|plain|words-first"


def _split_commas(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.replace("，", ",").split(","))))


@app.command()
def train(
    model: Model,
    train: Annotated[str, Option(metavar="FILE", help="Logs of conversations, as JSON Lines.")],
    out: Out,
    dev: Annotated[str | None, Option(metavar="FILE", help="By default 5% of --train.")] = None,
    speaker: Annotated[str | None, Option(help="Whom to control; by default the user.")] = None,
    epochs: Annotated[int | None, Option(help="By default 3, or more for a small log.")] = None,
    encoding: Encoding = "utf-8",
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
) -> None:
    """Train both speakers, and index each turn's history and continuation for retrieval."""
    ernie_jax.train_dialogue(**keywords(locals()))


@app.command()
def reply(
    folder: Folder,
    words: Annotated[str, Option(metavar="A,B,...", help="The control words.")] = "",
    history: Annotated[str | None, Option(metavar="FILE", help="A log of one dialogue.")] = None,
    turn: Annotated[
        list[str] | None, Option(help="A turn so far; they alternate, and end with the partner's.")
    ] = None,
    method: Annotated[str, Option(metavar=_METHODS, help="How to steer.")] = "guided",
    interactive: Annotated[
        bool, Option("--interactive", help="Go on, with each line of input as the partner's turn.")
    ] = False,
    encoding: Encoding = "utf-8",
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
) -> None:
    """Print the controlled speaker's next turn."""
    require(not (history and turn), "Give --history or --turn, not both.")
    speaker = ernie_jax.Speaker(folder, gin_files=gin_files or (), gin_bindings=gin_bindings or ())
    turns: list[Any] = speaker.read_history(history, encoding) if history else list(turn or ())
    control_words = _split_commas(words)
    while True:
        print(text := speaker.reply(turns, control_words, method), flush=True)
        if interactive and sys.stdin.isatty():
            print(f"{speaker.partner}> ", end="", file=sys.stderr, flush=True)
        if not (interactive and (line := next(filter(str.strip, sys.stdin), ""))):
            return
        turns += [text, line]


@app.command()
def evaluate(
    folder: Folder,
    test: Annotated[str, Argument(help="Logs that it was not trained on.")],
    words: Annotated[
        list[str] | None,
        Option(metavar="N,...", help="How many control words; by default 1,3,5,7,9."),
    ] = None,
    method: Annotated[list[str] | None, Option(metavar=_METHODS, help="By default all.")] = None,
    limit: Annotated[int | None, Option(help="The most dialogues to use.")] = None,
    samples: Annotated[int, Option(help="Print this many sample conversations.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the rows as JSON.")] = False,
    encoding: Encoding = "utf-8",
    gin_files: GinFiles = None,
    gin_bindings: Bindings = None,
) -> None:
    """Score each method: whether the words get said, and whether at the right moments."""
    counts = _split_commas(",".join(words or ()))
    require(all(map(str.isdecimal, counts)), f"--words takes counts, as in 1,3; got {counts}.")
    ernie_jax.evaluate_dialogue(
        folder,
        test,
        counts=list(map(int, counts)),
        methods=method,
        limit=limit,
        samples=samples,
        as_json=as_json,
        encoding=encoding,
        gin_files=gin_files or (),
        gin_bindings=gin_bindings or (),
    )
