"""Taggers learn from split words, and serve raw text."""

import json
import random
import re

import numpy as np
import pytest
import seqeval.metrics
import tokenizers
import transformers

import ernie_jax
from ernie_jax.adapt import methods
from ernie_jax.adapt.kinds.tagging import Tagging
from ernie_jax.adapt.labelled import LabelledData
from ernie_jax.adapt.punctuation import splitting_punctuation
from ernie_jax.adapt.table import Row
from ernie_jax.adapt.windows import WindowTokenizer
from ernie_jax.corpus.store.vocabulary import Vocabulary
from tests import texts

NAMES = [texts.WORDS[:2], [texts.WORDS[2]], ["-".join(texts.WORDS[3:5])]]


def sentence(rng):
    words, tags = [], []
    for _ in range(rng.randint(1, 3)):
        name, (before, after) = rng.choice(NAMES), rng.choice([([], ","), ([], "."), (["("], ")")])
        words += [rng.choice(["the", "of", "with", "that"]), *before, *name, after]
        tags += ["O"] * (1 + len(before)) + ["B-x"] + ["I-x"] * (len(name) - 1) + ["O"]
    return words, tags


def raw(words):
    return re.sub(r" (?=[,.)])|(?<=\() ", "", " ".join(words))


def perfect(kind, examples, vocabulary):
    windows = kind.windows(examples, WindowTokenizer(kind.vocabulary(vocabulary), 64))
    logits = [np.eye(len(kind.labels))[window.label] for window in windows]
    return kind.decode(examples, windows, logits)


@pytest.mark.parametrize("first", [None, "<s>", "[CLS]"], ids=["ours", "roberta", "modernbert"])
def test_raw_text_has_the_pieces_of_its_split_form(corpus, documents, tmp_path, first):
    vocabulary, rng = corpus.vocabulary, random.Random(0)
    if first:
        bytewise = tokenizers.ByteLevelBPETokenizer()
        specials = [first, "<pad>", "</s>", "<unk>", "<mask>"]
        text = [document.text for document in documents[:20]]
        bytewise.train_from_iterator(text, 400, special_tokens=specials, show_progress=False)
        vocabulary = Vocabulary.of(tokenizers.Tokenizer.from_str(bytewise.to_str()), "")
    ours = splitting_punctuation(vocabulary)
    ours.save(tmp_path)
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for words, _ in (sentence(rng) for _ in range(50)):
        split = " ".join(words).replace("-", " - ")
        assert ours.encode(raw(words)) == vocabulary.encode(f" {split}")
        assert exported(raw(words))["input_ids"][1:-1] == ours.encode(split)
    assert ours.encode("经济，发展。") == vocabulary.encode(" 经济，发展。")


def test_a_tagger_finds_the_same_entities_in_raw_text_and_once_exported(reference, tmp_path):
    rng = random.Random(0)
    for name, count in (("train", 300), ("dev", 30)):
        rows = [sentence(rng) for _ in range(count)]
        lines = (json.dumps({"tokens": words, "tags": tags}) + "\n" for words, tags in rows)
        (tmp_path / f"{name}.jsonl").write_text("".join(lines))
    files = tmp_path / "train.jsonl", tmp_path / "dev.jsonl", tmp_path / "t"
    settings = {"LEARNING_RATE": 0.01, "BATCH_SIZE": 8, "EncoderConfig.dropout": 0.0}
    assert ernie_jax.finetune(reference, *files, epochs=5, gin_bindings=settings)["f1"] == 1
    pipeline = transformers.pipeline("ner", str(ernie_jax.export(files[2], tmp_path / "m")))
    inputs = [raw(words) for words, _ in rows]
    for text, ours in zip(inputs, ernie_jax.predict(files[2], inputs), strict=True):
        expected = re.findall("|".join(map(" ".join, NAMES)), text)
        assert [entity["text"] for entity in ours["entities"]] == expected
        groups = pipeline(text, aggregation_strategy="simple")
        assert [text[group["start"] : group["end"]] for group in groups] == expected
        (groups,) = pipeline(
            [ours["tokens"]], is_split_into_words=True, aggregation_strategy="first"
        )
        spans = [" ".join(ours["tokens"])[group["start"] : group["end"]] for group in groups]
        assert [span.replace(" - ", "-") for span in spans] == expected


@pytest.mark.parametrize("letters", ["BIES", "BILU", "BMES"])
def test_a_scheme_that_marks_ends_is_learnt_as_iob_and_given_back(corpus, letters):
    first, inner, last, only = (f"{letter}-x" for letter in letters)
    tags = [only, only, "O", first, inner, last, first, last]
    examples = [Tagging.read(Row("", [texts.WORDS[:8]], tags), True)]
    kind = Tagging.fit(examples)
    assert kind.outputs == ["B-x", "I-x", "O"]
    assert perfect(kind, examples, corpus.vocabulary)[0]["tags"] == tags


@pytest.mark.parametrize("name", ["a.conll", "a.txt"])
def test_tags_with_no_prefix_are_entities_beside_o(corpus, tmp_path, name):
    rows = (
        "Ada N B-NP person",
        "Lind N I-NP person",
        "is V B-VP O",
        "in P B-PP O",
        "Oslo N B-NP city",
    )
    (path := tmp_path / name).write_text("\n".join([*rows, ". . O O"]))
    task = LabelledData.read(path, path, None, (), None, "utf-8")
    (found,) = perfect(task.kind, task.dev, corpus.vocabulary)
    entities = [(entity["label"], entity["text"]) for entity in found["entities"]]
    assert task.kind.metric == "f1" and entities == [("person", "Ada Lind"), ("city", "Oslo")]
    guess = ["person", "O", "O", "O", "city", "O"]
    both = [[[t if t == "O" else f"I-{t}" for t in tags]] for tags in (found["tags"], guess)]
    assert task.kind.score(task.dev, [{"tags": guess}])["f1"] == seqeval.metrics.f1_score(*both)


def test_an_older_tagger_keeps_its_tokenizer_and_its_tags(corpus):
    settings = {"labels": ["B-x", "E-x", "O"]}
    kind = methods.restore({"kind": "tagging", "method": "head", "settings": settings})
    examples = [Tagging.read(Row("", [["Qzx", "Xzq", "."]], settings["labels"]), True)]
    assert kind.vocabulary(corpus.vocabulary) is corpus.vocabulary
    (window,) = kind.windows(examples, WindowTokenizer(corpus.vocabulary, 64))
    assert [label for label in window.label if label >= 0] == [0, 1, 2]
    assert perfect(kind, examples, corpus.vocabulary)[0]["tags"] == settings["labels"]
