"""`dialogue`: from logs of conversations to a speaker who works given words into a new one."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from ernie_jax.adapt.config import MethodOptions
from ernie_jax.adapt.dialogue import evaluation, logs
from ernie_jax.adapt.dialogue.control import METHODS, DialogueModel
from ernie_jax.adapt.dialogue.index import INDEX, Index, cuts, said_by
from ernie_jax.adapt.dialogue.logs import Dialogue
from ernie_jax.adapt.dialogue.words import WordChooser, distinct, unsaid
from ernie_jax.adapt.kinds.generation import Generation
from ernie_jax.adapt.kinds.kind import Example, MethodContext
from ernie_jax.adapt.labelled import LabelledData, hold_out
from ernie_jax.adapt.methods import restore
from ernie_jax.adapt.metrics import Scores
from ernie_jax.adapt.table import Fields
from ernie_jax.adapt.tuning import starting_model, tuning_folder
from ernie_jax.errors import require, require_among, require_at_least
from ernie_jax.io import files, folders
from ernie_jax.report.dialogue_display import show_scores
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.settings.downstream import configure
from ernie_jax.train.callbacks import Callbacks
from ernie_jax.workflows.finetune import tune
from ernie_jax.workflows.opening import open_model

_LENGTH, _COUNTS = 256, (1, 3, 5, 7, 9)


def train_dialogue(
    model: str | Path,
    train: str | Path,
    out: str | Path,
    *,
    dev: str | Path | None = None,
    speaker: str | None = None,
    epochs: int | None = None,
    encoding: str = "utf-8",
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
    callbacks: Callbacks = (),
    quiet: bool = False,
) -> Scores:
    """Tunes a model to speak as either side of a dialogue, then indexes one speaker's turns.

    Args:
        model: A run, an exported folder or a Hugging Face name.
        train: Logs of conversations, as JSON Lines.
        out: The folder to make or resume.
        dev: Logs that choose the best epoch. By default, a few of those in `train`.
        speaker: The speaker to control. By default, the user.
        epochs: By default 3, or more for a small log.
        encoding: The logs' text encoding.
        gin_files: Gin files to load, ours or yours, as with `--gin_file`.
        gin_bindings: Settings by name, or gin statements, as with `--gin.NAME=VALUE`.
        callbacks: Functions to call with each step's metrics, or `Callback` objects.
        quiet: Prints nothing.

    Returns:
        The best epoch's dev metrics.
    """
    require_at_least(1, {"--epochs": epochs})
    folder, terminal = tuning_folder(out), Terminal(quiet)
    dialogues = logs.read_dialogues(train, encoding)
    if not speaker and files.is_file(folder.path / INDEX):
        speaker = Index.read(folder.path).speaker
    speaker, partner = logs.speakers_of(dialogues, speaker)
    held_out = (
        logs.read_dialogues(dev, encoding, (speaker, partner)) if dev else hold_out(dialogues)
    )
    excluded = set(held_out)
    dialogues = [dialogue for dialogue in dialogues if dialogue not in excluded]
    pasts = [past for past, _ in cuts(dialogues, speaker)]
    require(bool(pasts), f"{train} has no turn of {speaker}'s beside those held out.")

    base = open_model(model)
    own = {"SEQ_LEN": min(_LENGTH, base.encoder.positions), "Decoding.beams": 1}
    start, gin = starting_model(base, Generation), (gin_files, gin_bindings)
    setup, examples = configure(start, *gin, Generation.defaults() | own), _turns(dialogues)
    given = MethodContext(Generation(), examples, setup.tokenizer, setup.methods, MethodOptions())
    fields = Fields("sequences", ["history"], "turn")
    task = LabelledData(Generation.from_context(given), fields, examples, _turns(held_out), 0)
    scores = tune(task, base, setup, folder, epochs, terminal, callbacks)
    with folders.locked(folder.path):
        terminal.progress("Indexing", 0, 1)
        keys = _dialogue_model(out, *gin).keys(pasts, speaker)
        Index(keys, dialogues, speaker, partner).write(folder.path)
    terminal.say(f"Indexed {len(pasts):,} turns by {speaker}, from {len(dialogues):,} dialogues.")
    return scores


class Speaker:
    """The controlled speaker that `train_dialogue` left in `folder`. It keeps no history."""

    def __init__(
        self,
        folder: str | Path,
        *,
        gin_files: gin_config.GinFiles = (),
        gin_bindings: gin_config.Bindings = (),
    ) -> None:
        self.index = Index.read(files.path_of(folder))
        self.name, self.partner = self.index.speaker, self.index.partner
        self.dialogue_model = _dialogue_model(folder, gin_files, gin_bindings)

    def read_history(self, file: str | Path, encoding: str = "utf-8") -> list[dict[str, str]]:
        dialogues = logs.read_dialogues(file, encoding, (self.name, self.partner))
        require(len(dialogues) == 1, f"{file} has {len(dialogues):,} dialogues; a history is one.")
        return [turn._asdict() for turn in dialogues[0]]

    def reply(
        self,
        history: Sequence[str | Mapping[str, Any]] = (),
        words: Sequence[str] = (),
        method: str = "guided",
    ) -> str:
        """Returns the next turn. Words that the speaker has already said no longer steer it.

        `history` holds turns as in a log, or texts that alternate and end with the partner's.
        """
        require_among("--method", method, METHODS)
        turns = logs.history_of(history, self.name, self.partner)
        wanted = distinct([words] if isinstance(words, str) else words)
        left = unsaid(wanted, *said_by(turns, self.name))
        return self.dialogue_model.reply(method, self.index, [turns], [left])[0]


def evaluate_dialogue(
    folder: str | Path,
    test: str | Path,
    *,
    counts: Sequence[int] | None = None,
    methods: Sequence[str] | None = None,
    limit: int | None = None,
    samples: int = 0,
    as_json: bool = False,
    encoding: str = "utf-8",
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Scores whether the control words get said, and whether at the right moments.

    Args:
        folder: A folder made by `train_dialogue`.
        test: Logs that it was not trained on.
        counts: The numbers of control words to try.
        methods: The methods to compare. By default, all.
        limit: The most dialogues to use for a row.
        samples: How many simulated conversations to keep in each row.
        as_json: Prints JSON in place of a table.
        encoding: The logs' text encoding.
        gin_files: Gin files to load, ours or yours, as with `--gin_file`.
        gin_bindings: Settings by name, or gin statements, as with `--gin.NAME=VALUE`.
        quiet: Prints nothing.

    Returns:
        A row of scores for each count of control words and each method.
    """
    counts, methods = counts or _COUNTS, methods or METHODS
    for method in methods:
        require_among("--method", method, METHODS)
    require_at_least(1, {"--words": min(counts), "--limit": limit})
    speaker = Speaker(folder, gin_files=gin_files, gin_bindings=gin_bindings)
    terminal = Terminal(quiet)
    dialogues = logs.read_dialogues(test, encoding, (speaker.name, speaker.partner))
    index, known = speaker.index, set(speaker.index.dialogues)
    unseen = [dialogue for dialogue in dialogues if dialogue not in known]
    require(bool(unseen), f"Every dialogue of {test} was trained on; give others.")
    if skipped := len(dialogues) - len(unseen):
        terminal.note(f"{skipped:,} dialogue(s) were trained on, and are left out.")
    choose = WordChooser(
        [" ".join(said_by(dialogue, speaker.name)) for dialogue in index.dialogues]
    )
    answer, rows = partial(speaker.dialogue_model.speak, speaker=speaker.partner), []
    for count in counts:
        if not (cases := evaluation.cases(unseen, speaker.name, choose, count)[:limit]):
            terminal.note(f"No dialogue of {test} has {count} words to choose.")
        for method in methods if cases else ():
            terminal.progress(f"Simulating {method} with {count} word(s)", 0, 1)
            reply = partial(speaker.dialogue_model.reply, method, index)
            success, talks = evaluation.simulate(cases, reply, answer)
            shown = [
                {"words": case.words, "turns": [turn._asdict() for turn in talk]}
                for case, talk in zip(cases[:samples], talks, strict=False)
            ]
            row = {"words": count, "method": method, "dialogues": len(cases), "success": success}
            rows.append(row | evaluation.timing(cases, reply) | {"samples": shown})
    require(bool(rows), f"The dialogues of {test} are too short to choose control words from.")
    if as_json:
        terminal.say(json.dumps(rows, ensure_ascii=False))
    else:
        show_scores(rows, terminal)
    return rows


def _dialogue_model(
    folder: str | Path, files: gin_config.GinFiles, bindings: gin_config.Bindings
) -> DialogueModel:
    start = open_model(folder).require_tuned()
    kind = restore(start.tuning)
    assert isinstance(kind, Generation)
    setup = configure(start, files, bindings, kind.bindings())
    require(
        asdict(setup.methods.decoding) == kind.decoding,
        "Decoding's settings do not apply to replies; Control's do.",
    )
    engine, weights = setup.load([kind.head], kind.model)
    return DialogueModel(kind, engine, weights, setup.tokenizer, setup.methods.control)


def _turns(dialogues: Sequence[Dialogue]) -> list[Example]:
    return [
        Example("", (logs.source_of(dialogue[:at], turn.speaker),), turn.text)
        for dialogue in dialogues
        for at, turn in enumerate(dialogue)
    ]
