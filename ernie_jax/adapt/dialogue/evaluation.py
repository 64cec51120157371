"""Whether the control words get said, and whether they come when a real speaker said them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ernie_jax.adapt import metrics
from ernie_jax.adapt.dialogue.index import cuts, said_by
from ernie_jax.adapt.dialogue.logs import Dialogue, Turn
from ernie_jax.adapt.dialogue.words import Chooser, unsaid

Reply = Callable[[Sequence[Dialogue], Sequence[Sequence[str]]], list[str]]
_SIMULATED_TURNS = 10


class Case(NamedTuple):
    opening: Dialogue  # It ends with the partner's turn.
    rest: Dialogue
    words: Sequence[str]


def cases(dialogues: Sequence[Dialogue], speaker: str, choose: Chooser, count: int) -> list[Case]:
    """For each dialogue that has `count` words to choose after the speaker's first turn."""
    found = []
    for dialogue in dialogues:
        for opening, rest in list(cuts([dialogue], speaker))[1:2]:
            if words := choose(said_by(opening, speaker), said_by(rest, speaker), count):
                found.append(Case(opening, rest, words))
    return found


def simulate(
    some: Sequence[Case], reply: Reply, answer: Callable[[Sequence[Dialogue]], list[str]]
) -> tuple[float, list[Dialogue]]:
    """The mean share of the words that got said, and each conversation up to its last word."""
    talks, left = [case.opening for case in some], [list(case.words) for case in some]
    speaker, partner = some[0].rest[0].speaker, some[0].opening[-1].speaker
    for number in range(_SIMULATED_TURNS):
        if not (active := [n for n, words in enumerate(left) if words]):
            break
        answers = answer([talks[n] for n in active]) if number else ()
        for n, text in zip(active, answers, strict=False):
            talks[n] += (Turn(partner, text),)
        replies = reply([talks[n] for n in active], [left[n] for n in active])
        for n, text in zip(active, replies, strict=True):
            talks[n], left[n] = (*talks[n], Turn(speaker, text)), unsaid(left[n], text)
    shares = [1 - len(words) / len(case.words) for case, words in zip(some, left, strict=True)]
    return sum(shares) / len(shares), talks


def timing(some: Sequence[Case], reply: Reply) -> metrics.Scores:
    """Each true turn is compared with one written from the true history before it."""
    right = written = true = 0
    left = [list(case.words) for case in some]
    for at in range(0, max(len(case.rest) for case in some), 2):
        active = [n for n, case in enumerate(some) if at < len(case.rest)]
        histories = [some[n].opening + some[n].rest[:at] for n in active]
        for n, text in zip(active, reply(histories, [left[n] for n in active]), strict=True):
            words, left[n] = some[n].words, unsaid(left[n], text)
            ours, theirs = (
                set(words) - set(unsaid(words, t)) for t in (text, some[n].rest[at].text)
            )
            right += len(ours & theirs)
            written += len(ours)
            true += len(theirs)
    return metrics.matches(right, written, true)
