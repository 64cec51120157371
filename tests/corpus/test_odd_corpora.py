"""An objective is refused when one of its classes cannot be drawn, and is fed otherwise."""

import random
import re

import numpy as np
import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.data.objective import Task
from ernie_jax.data.stream import Stream
from ernie_jax.tasks.catalog import PAPER_OBJECTIVES
from ernie_jax.tasks.word_aware.knowledge_masking import KnowledgeMasking
from tests import texts
from tests.tasks.test_objectives import show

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
    assert {cls.name for cls in PAPER_OBJECTIVES if cls().missing(made.counts["train"])} == refused
    for name in sorted({cls.name for cls in PAPER_OBJECTIVES} - refused):
        labels = [example["labels"][name] for example in show(made, name, 40)]
        seen = {x for label in labels for x in (label if isinstance(label, list) else [label])}
        assert len(seen - {None}) >= 2, name


def test_text_that_feeds_nothing_is_refused(tmp_path):
    source = texts.write_json_lines(tmp_path / "a.jsonl", ["?", "1"])
    made = ernie_jax.prepare(source, tmp_path / "corpus")
    with pytest.raises(UserError, match="can feed no objective: every document is too short"):
        ernie_jax.pretrain(made, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("task", ["knowledge_masking", "token_masking"])
@pytest.mark.parametrize("words", [2, 3])
def test_short_texts_are_masked_at_the_usual_rate(corpus, tmp_path, task, words):
    rng = random.Random(0)
    queries = {" ".join(rng.sample(texts.WORDS, words)) for _ in range(1500)}
    source = texts.write_json_lines(tmp_path / "a.jsonl", sorted(queries))
    made = ernie_jax.prepare(source, tmp_path / "out", tokenizer=corpus.folder, quiet=True)
    labels = [x for example in show(made, task, 1400) for x in example["labels"][task][1:-1]]
    assert 0.12 < sum(label is not None for label in labels) / len(labels) < 0.21


@pytest.mark.parametrize("length", [16, 26, 80])
def test_short_texts_among_long_ones_fit_the_head(corpus, tmp_path, length):
    rng = random.Random(0)
    text = [" ".join(rng.sample(texts.WORDS, rng.choice([1, 1, 2, 3, 30]))) for _ in range(2000)]
    source = texts.write_json_lines(tmp_path / "a.jsonl", text)
    made = ernie_jax.prepare(source, tmp_path / "out", tokenizer=corpus.folder, quiet=True)

    def hidden(objective):
        rows = Stream(Task((objective,)), made, length, 0, "train").rows(np.arange(3000))
        return rows.labels[objective.name] >= 0

    usual, more = hidden(KnowledgeMasking(mask_short=False)), hidden(KnowledgeMasking())
    assert (more >= usual).all() and more.sum() > usual.sum()
    assert more.sum(1).max() <= KnowledgeMasking().head(made).slots(length)
