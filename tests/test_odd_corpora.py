"""An objective is refused when one of its classes cannot be drawn, and is fed otherwise."""

import re

import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.tasks.catalog import SEVEN
from tests import texts
from tests.test_objectives import show

PROSE = [document.text for document in texts.english(25)]
CYRILLIC = str.maketrans(
    "abcdefghiklmnoprstuvwxyzABFGHKLMNPRSTVZ", "абцдефгхиклмнопрстувшщызАБФГХКЛМНПРСТВЗ"
)
PAIRS = {"discourse_relation", "ir_relevance"}
STRUCTURE = {"sentence_reordering", "sentence_distance"}
CASES = {
    "one document": (["\n".join(PROSE)], {"sentence_distance", "ir_relevance"}),
    "one sentence each": (
        [text.partition(".")[0] + "." for text in PROSE],
        {"token_document", *STRUCTURE, *PAIRS},
    ),
    "no punctuation": (
        [re.sub(r"\W+", " ", text) for text in PROSE],
        {"token_document", *STRUCTURE, *PAIRS},
    ),
    "no capitals": ([text.lower() for text in PROSE], {"capitalization", "ir_relevance"}),
    "four capitals": (
        [text.lower() for text in PROSE] + ["We met Ada, Bob and Cy."],
        {"capitalization", "ir_relevance"},
    ),
    "no word lists": ([text.translate(CYRILLIC) for text in PROSE], PAIRS),
    "no word in two sentences": (
        [f"It is it, is it. We go {n} we go now. So be so, be so." for n in range(20)],
        {"token_document", *PAIRS},
    ),
    "one marker, and every word twice": (
        [f"However, we have {n} here. " * 4 for n in range(20)],
        {"token_document", *PAIRS},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_objective_has_two_classes_or_a_cause(corpus, tmp_path, case):
    text, refused = CASES[case]
    source = texts.write_json_lines(tmp_path / "a.jsonl", text)
    made = ernie_jax.prepare(source, tmp_path / "out", tokenizer=corpus.folder, quiet=True)
    assert sum(counts["documents"] for counts in made.counts.values()) == len(text)
    assert {cls.name for cls in SEVEN if cls().missing(made.counts["train"])} == refused
    for name in sorted({cls.name for cls in SEVEN} - refused):
        labels = [example["labels"][name] for example in show(made, name, 40)]
        seen = {x for label in labels for x in (label if isinstance(label, list) else [label])}
        assert len(seen - {None}) >= 2, name


def test_text_that_feeds_nothing_is_refused(tmp_path):
    source = texts.write_json_lines(tmp_path / "a.jsonl", ["?", "1"])
    made = ernie_jax.prepare(source, tmp_path / "corpus")
    with pytest.raises(UserError, match="can feed no objective: every document is too short"):
        ernie_jax.pretrain(made, tmp_path / "out")
    assert not (tmp_path / "out").exists()
