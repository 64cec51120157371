"""A document is known by its words: its copies are neither trained on nor change the split."""

import random
import textwrap

import numpy as np
import pytest

import ernie_jax
from ernie_jax.corpus.build import repeats, spool
from tests import texts
from tests.corpus.test_prepare import stored_documents

ORIGINALS = [d.text for d in texts.english(40) + texts.chinese(10)]
REPEATS, COPIES = "repeated documents (see --keep-repeats)", "copies of held-out documents"
FORMS = [
    lambda text: text.replace(" ", "  "),
    lambda text: text.replace("\n", "\n\u200b\n"),
    lambda text: text.replace("\n", " ") + "\n\u200d",
    lambda text: textwrap.fill(text, 40),
    lambda text: text.replace(" ", "\u2009").replace(".", " ."),
    lambda text: f"\x1b[1;31m{text.upper()}\x1b[0m",
]


def respelt(documents, seed):
    rng = random.Random(seed)
    return [rng.choice(FORMS)(text) for text in documents]


@pytest.fixture
def prepare(corpus, tmp_path):
    def run(name, documents, **options):
        source = texts.write_json_lines(tmp_path / f"{name}.jsonl", documents)
        made = ernie_jax.prepare(source, tmp_path / name, tokenizer=corpus.folder, **options)
        train, held = (
            ["".join(d).replace("<0xe2><0x80><0x8d>", "") for d in stored_documents(made, split)]
            for split in ("train", "validation")
        )
        return train, held, made.manifest["skipped"]

    return run


def test_spacing_and_copies_do_not_change_the_split(prepare):
    train, held, _ = prepare("plain", ORIGINALS)
    for seed in range(3):
        *splits, skipped = prepare(f"{seed}", respelt(ORIGINALS + ORIGINALS * seed, seed))
        assert splits == [train, held]
        assert skipped.get(REPEATS, 0) == seed * len(train)
        assert skipped.get(COPIES, 0) == seed * len(held)


def test_repeats_can_be_kept_but_not_those_of_held_out_text(prepare):
    train, held, _ = prepare("plain", ORIGINALS)
    kept = prepare("kept", ORIGINALS + respelt(ORIGINALS, 0), keep_repeats=True)
    assert kept == (train * 2, held, {COPIES: len(held)})


def test_validation_in_another_layout_is_not_trained_on(prepare, tmp_path):
    given = ORIGINALS[30:]
    (tmp_path / "held.txt").write_text("\n\n".join(textwrap.fill(text, 50) for text in given))
    train, held, skipped = prepare("a", respelt(ORIGINALS, 0), validation=tmp_path / "held.txt")
    assert train + held == [texts.squeeze(text) for text in ORIGINALS] and len(held) == len(given)
    assert skipped == {COPIES: len(given)}


@pytest.mark.parametrize("layout", ["line", "file"])
def test_validation_that_is_cut_into_other_documents_is_not_trained_on(corpus, tmp_path, layout):
    given = ORIGINALS[30:]
    source = texts.write_json_lines(tmp_path / "a.jsonl", ORIGINALS)
    (held := tmp_path / "held.txt").write_text("\n".join(textwrap.fill(t, 200) for t in given))
    how = {"tokenizer": corpus.folder, "validation": held, "documents": layout}
    made = ernie_jax.prepare(source, tmp_path / "out", **how)
    assert made.counts["train"]["documents"] == 30
    assert made.manifest["skipped"][COPIES] == len(given)


def test_repeats_are_found_across_parts_and_temporary_files(tmp_path, monkeypatch):
    monkeypatch.setattr(repeats, "_DOCUMENTS_A_FILE", 100)
    rng, entries = np.random.default_rng(0), np.zeros(1001, spool.ENTRY)
    entries["hash"] = rng.choice(rng.integers(2**64, size=400, dtype=np.uint64), len(entries))
    parts = [tmp_path / f"{number}.index" for number in range(7)]
    for part, some in zip(parts, np.array_split(entries, 7), strict=True):
        part.write_bytes(some.tobytes())
    distinct = repeats.without_repeats(spool.Spool(parts, len(entries)))
    expected = list(dict.fromkeys(entries["hash"].tolist()))
    assert [key for _, some in distinct for key in some["hash"].tolist()] == expected
    assert distinct.documents == len(expected)
