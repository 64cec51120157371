"""Evaluating dialogue control: whether the control words are said, and at the right time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ernie_jax.adapt import metrics
from ernie_jax.adapt.dialogue.index import cuts, said_by
from ernie_jax.adapt.dialogue.logs import Dialogue, Turn
from ernie_jax.adapt.dialogue.words import WordChooser, unsaid

Reply = Callable[[Sequence[Dialogue], Sequence[Sequence[str]]], list[str]]
_SIMULATED_TURNS = 10


class Case(NamedTuple):
    opening: Dialogue  # It ends with the partner's turn.
    rest: Dialogue
    words: Sequence[str]


def cases(
    dialogues: Sequence[Dialogue], speaker: str, choose: WordChooser, count: int
) -> list[Case]:
    """Returns a test case for each dialogue with `count` control words after its opening."""
    tests = []
    for dialogue in dialogues:
        for opening, rest in list(cuts([dialogue], speaker))[1:2]:
            if words := choose(said_by(opening, speaker), said_by(rest, speaker), count):
                tests.append(Case(opening, rest, words))
    return tests


def simulate(
    tests: Sequence[Case], reply: Reply, answer: Callable[[Sequence[Dialogue]], list[str]]
) -> tuple[float, list[Dialogue]]:
    """Simulates conversations. Returns the mean fraction of words said, and the transcripts."""
    chats, remaining = [case.opening for case in tests], [list(case.words) for case in tests]
    speaker, partner = tests[0].rest[0].speaker, tests[0].opening[-1].speaker
    for number in range(_SIMULATED_TURNS):
        if not (active := [n for n, words in enumerate(remaining) if words]):
            break
        answers = answer([chats[n] for n in active]) if number else ()
        for n, text in zip(active, answers, strict=False):
            chats[n] += (Turn(partner, text),)
        replies = reply([chats[n] for n in active], [remaining[n] for n in active])
        for n, text in zip(active, replies, strict=True):
            chats[n], remaining[n] = (*chats[n], Turn(speaker, text)), unsaid(remaining[n], text)
    fractions = [
        1 - len(words) / len(case.words) for case, words in zip(tests, remaining, strict=True)
    ]
    return sum(fractions) / len(fractions), chats


def timing(tests: Sequence[Case], reply: Reply) -> metrics.Scores:
    """Scores the control words in each generated turn against those in the real turn."""
    correct = predicted = true = 0
    remaining = [list(case.words) for case in tests]
    for turn in range(0, max(len(case.rest) for case in tests), 2):
        active = [n for n, case in enumerate(tests) if turn < len(case.rest)]
        histories = [tests[n].opening + tests[n].rest[:turn] for n in active]
        for n, text in zip(active, reply(histories, [remaining[n] for n in active]), strict=True):
            words, remaining[n] = tests[n].words, unsaid(remaining[n], text)
            generated, reference = (
                set(words) - set(unsaid(words, t)) for t in (text, tests[n].rest[turn].text)
            )
            correct += len(generated & reference)
            predicted += len(generated)
            true += len(reference)
    return metrics.matches(correct, predicted, true)
