"""Reading logs of conversations between two speakers."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ernie_jax.adapt.kinds import cells
from ernie_jax.errors import UserError, did_you_mean, require
from ernie_jax.io import files, lines
from ernie_jax.io.tables import json_rows

_TURNS = ("turns", "messages", "conversations", "conversation", "dialogue", "dialog")
_SPEAKER, _TEXT = ("speaker", "role", "from"), ("text", "content", "value", "utterance")
_IDS = ("dialogue_id", "conversation_id", "dialog_id")
_TURN_INDEX = ("turn_id", "turn_index", "turn")
_USERS, _ASSISTANTS = ("user", "customer", "human"), ("assistant", "gpt")
# These roles are dropped if there are two other speakers. Otherwise "system" is the agent.
_NON_SPEAKERS = ("system", "developer", "tool", "function")
_TURNS_SHOWN = 16


class Turn(NamedTuple):
    speaker: str
    text: str


Dialogue = tuple[Turn, ...]


def read_dialogues(name: str | Path, encoding: str, speakers: Sequence[str] = ()) -> list[Dialogue]:
    """Reads a log in which a line is a whole dialogue, or one turn with its dialogue's id."""
    path, by_id = files.existing_file(name), dict[Any, list[tuple[str, Turn]]]()
    order: dict[str, float] = {}
    lines.require_encoding(encoding)
    for number, (where, record) in enumerate(json_rows.read_objects(path, encoding, _TURNS[0])):
        if (turns := _field(record, _TURNS)) is not None:
            by_id[number] = list(_turns(turns, where))
        elif (id := _field(record, _IDS)) is not None:
            by_id.setdefault(str(id), []).extend(_turns([record], where))
            order[by_id[str(id)][-1][0]] = cells.number(_field(record, _TURN_INDEX)) or 0
        else:
            raise UserError(f"{where}: expected turns or messages, or one turn with a dialogue_id.")
    dialogues = _cleaned(
        [sorted(log, key=lambda turn: order.get(turn[0], 0)) for log in by_id.values()], speakers
    )
    require(bool(dialogues), f"{name} holds no dialogues.")
    return dialogues


def history_of(turns: Sequence[str | Mapping[str, Any]], speaker: str, partner: str) -> Dialogue:
    """Builds a history from logged turns, or from alternating texts with the partner's last."""
    turns = [turns] if isinstance(turns, str) else turns
    named = [
        {"speaker": (speaker, partner)[(len(turns) - n) % 2], "text": t}
        if isinstance(t, str)
        else t
        for n, t in enumerate(turns)
    ]
    history = next(iter(_cleaned([list(_turns(named, "The history"))], (speaker, partner))), ())
    is_valid = not history or history[-1].speaker == partner
    require(is_valid, f"The history must end with a turn by {partner}, which {speaker} answers.")
    return history


def speakers_of(dialogues: Sequence[Dialogue], controlled: str | None = None) -> tuple[str, str]:
    """Returns the controlled speaker (by default the user or the first one) and the partner."""
    names = list(dict.fromkeys(turn.speaker for dialogue in dialogues for turn in dialogue))
    require(len(names) == 2, f"The logs need two speakers, and have {' and '.join(names)}.")
    chosen = (controlled or next((n for n in names if n in _USERS), names[0])).casefold()
    require(
        chosen in names, f"The speakers are {' and '.join(names)}.{did_you_mean(chosen, names)}"
    )
    return chosen, names[1 - names.index(chosen)]


def source_of(history: Sequence[Turn], speaker: str) -> str:
    """Formats a history newest first: the last turn's position is fixed, and old ones are cut."""
    earlier = (f"{turn.speaker}: {turn.text}" for turn in history[: -1 - _TURNS_SHOWN : -1])
    return " | ".join([speaker, *earlier])


def _field(record: Mapping[str, Any], names: Sequence[str]) -> Any:
    folded = {key.casefold(): value for key, value in record.items()}
    return next((folded[name] for name in names if folded.get(name) is not None), None)


def _turns(turns: Any, where: str) -> Iterator[tuple[str, Turn]]:
    require(isinstance(turns, list), f"{where}: the turns must be a list.")
    for number, turn in enumerate(turns):
        if isinstance(turn, str):
            turn = {"speaker": ("user", "assistant")[number % 2], "text": turn}
        place = f"{where}, turn {number + 1}"
        speaker = _field(turn, _SPEAKER) if isinstance(turn, Mapping) else None
        require(speaker is not None, f"{place}: expected a speaker or a role.")
        has_text = any(key.casefold() in (*_TEXT, "tool_calls", "function_call") for key in turn)
        require(has_text, f"{place}: expected a text or a content.")
        if isinstance(text := _field(turn, _TEXT), list):
            parts = (part.get("text") if isinstance(part, dict) else part for part in text)
            text = " ".join(cells.text(part, place) for part in parts)
        words = cells.text(text, place).split()
        yield place, Turn(cells.text(speaker, place).casefold(), " ".join(words))


def _cleaned(
    dialogues: Sequence[Sequence[tuple[str, Turn]]], known: Sequence[str] = ()
) -> list[Dialogue]:
    """Drops instructions, tool calls and empty turns, and merges a speaker's consecutive turns."""
    everyone = {*known, *(turn.speaker for dialogue in dialogues for _, turn in dialogue)}
    names, cleaned = list(known), []
    for dialogue in dialogues:
        speakers = {*known, *(turn.speaker for _, turn in dialogue)}.difference(_NON_SPEAKERS)
        # A prompt may also open a dialogue in which the assistant has yet to speak.
        silent = len(dialogue) if len(speakers) > 1 else bool(everyone.intersection(_ASSISTANTS))
        kept = [
            (where, turn)
            for number, (where, turn) in enumerate(dialogue)
            if turn.text and not (number < silent and turn.speaker in _NON_SPEAKERS)
        ]
        for where, (speaker, _) in kept:
            if speaker not in names:
                third = f"{where}: {speaker!r} is a third speaker, after {' and '.join(names)}."
                require(len(names) < 2, third)
                names.append(speaker)
        runs = itertools.groupby((turn for _, turn in kept), lambda turn: turn.speaker)
        cleaned.append(tuple(Turn(name, " ".join(t.text for t in run)) for name, run in runs))
    return list(filter(None, cleaned))
