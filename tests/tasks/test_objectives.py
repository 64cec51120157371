"""Each objective's labels against an oracle that reads only `show --json` and the raw text."""

import contextlib
import io
import itertools
import json
import random
import re
from collections import Counter

import numpy as np
import pytest

import ernie_jax
from ernie_jax import UserError
from tests import texts
from tests.texts import squeeze

SPECIAL = {"[CLS]", "[SEP]", "[PAD]", "[MASK]", "[UNK]"}
ORDERS = [(0,), (0, 1), (1, 0), *sorted(itertools.permutations(range(3)))]


def show(corpus, task, count=600, **bindings):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        ernie_jax.show(corpus, task, count=count, as_json=True, gin_bindings=bindings)
    examples = [json.loads(line) for line in out.getvalue().splitlines()]
    assert len(examples) == count
    return examples


def original(example):
    hidden = example["labels"].get("knowledge_masking", example["tokens"])
    return [piece or shown for piece, shown in zip(hidden, example["tokens"], strict=True)]


def parts(example):
    tokens = original(example)
    assert tokens[0] == "[CLS]" and tokens[-1] == "[SEP]"
    seps = np.array(tokens) == "[SEP]"
    assert example["sentence_ids"] == (np.cumsum(seps) - seps).tolist()
    return [squeeze(part) for part in "".join(tokens[1:]).split("[SEP]")[:-1]]


class Source:
    """The raw text, to find examples in."""

    def __init__(self, documents):
        self.documents = documents
        self.squeezed = [squeeze(d.text) for d in documents]
        self.sentences = {
            squeeze(s): (n, i) for n, d in enumerate(documents) for i, s in enumerate(d.sentences)
        }

    def words_of(self, example):
        """For an English example: its document's words, and each token's word or None."""
        pieces = parts(example)
        found = [n for n, text in enumerate(self.squeezed) if pieces[0] in text]
        if len(found) != 1 or self.documents[found[0]].language != "en":
            return None
        text, words = self.squeezed[found[0]], re.findall(r"\w+|\S", self.documents[found[0]].text)
        if any(text.count(piece) != 1 for piece in pieces):
            return None
        word_at = [n for n, word in enumerate(words) for _ in word]
        starts, owners, at = iter(text.index(piece) for piece in pieces), [], 0
        for token in original(example):
            owners.append(None if token in SPECIAL else word_at[at])
            at = next(starts, 0) if token in SPECIAL else at + len(squeeze(token))
        return words, owners

    def located(self, examples):
        found = [(e, *words) for e in examples if (words := self.words_of(e))]
        assert len(found) > len(examples) / 3
        return found


@pytest.fixture(scope="module")
def source(documents):
    return Source(documents)


def test_masking_rates(corpus):
    examples = show(corpus, "knowledge_masking", 1500)
    pairs = [
        p for e in examples for p in zip(e["tokens"], e["labels"]["knowledge_masking"], strict=True)
    ]
    scored = [(shown, hidden) for shown, hidden in pairs if hidden]
    assert len(scored) / (len(pairs) - 2 * len(examples)) == pytest.approx(0.15, abs=0.005)
    corruption_probs = Counter(
        "mask" if s == "[MASK]" else "kept" if s == h else "random" for s, h in scored
    )
    shares = {fate: count / len(scored) for fate, count in corruption_probs.items()}
    assert shares == pytest.approx({"mask": 0.8, "kept": 0.1, "random": 0.1}, abs=0.015)
    assert not SPECIAL & {hidden for _, hidden in scored}
    assert SPECIAL & {shown for shown, _ in scored} == {"[MASK]"}
    assert ("[MASK]", None) not in pairs


def test_masking_hides_whole_words_names_and_phrases(corpus, source):
    units = Counter()
    for example, words, owners in source.located(show(corpus, "knowledge_masking")):
        corruption_probs = {}
        for owner, hidden in zip(owners, example["labels"]["knowledge_masking"], strict=True):
            assert corruption_probs.setdefault(owner, bool(hidden)) == bool(hidden)
        for unit in map(str.split, texts.NAMES + texts.PHRASES):
            for at in corruption_probs.keys() - {None}:
                if words[at : at + len(unit)] == unit and at + len(unit) - 1 in corruption_probs:
                    hidden = {corruption_probs[at + i] for i in range(len(unit))}
                    assert len(hidden) == 1
                    units[unit[0]] += hidden.pop()
    assert len(+units) == 6


def test_masking_hides_whole_chinese_words(corpus):
    runs = []
    for example in show(corpus, "knowledge_masking"):
        hidden = "".join(piece or " " for piece in example["labels"]["knowledge_masking"])
        runs += re.findall("[\u4e00-\u9fff]+", hidden)
    whole = re.compile(f"({'|'.join(texts.CHINESE_WORDS + texts.CHINESE_MARKERS)})+")
    assert len(runs) > 500 and all(whole.fullmatch(run) for run in runs)


def test_capitalization(corpus, source):
    examples = show(corpus, "capitalization")
    for example, words, owners in source.located(examples):
        expected = [
            None if n is None or not words[n].isalpha() else words[n][0].isupper() for n in owners
        ]
        assert example["labels"]["capitalization"] == expected
    for example in examples:
        for token, label in zip(
            example["tokens"], example["labels"]["capitalization"], strict=True
        ):
            assert token in SPECIAL or token == token.lower()
            assert label is None or not re.search("[\u4e00-\u9fff]", token)


@pytest.mark.parametrize("task", ["capitalization", "capitalization+knowledge_masking"])
def test_a_cased_vocabulary_does_not_show_capitals(cased_corpus, task):
    scored = Counter(
        (token, label)
        for example in show(cased_corpus, task, 200)
        for token, label in zip(example["tokens"], example["labels"]["capitalization"], strict=True)
        if label is not None
    )
    assert set(scored) == {("[MASK]", 0), ("[MASK]", 1)}


@pytest.mark.parametrize(
    "task",
    [
        "token_document",
        "sentence_distance+token_document",
        "sentence_reordering+knowledge_masking+capitalization+token_document",
    ],
)
def test_token_document_counts_only_uses_outside_the_example(corpus, source, task):
    seen = Counter()
    for example, words, owners in source.located(show(corpus, task, SEQ_LEN=128)):
        inside = set(owners)
        outside = {word.lower() for n, word in enumerate(words) if n not in inside}
        expected = [
            None if n is None or not words[n].isalpha() else words[n].lower() in outside
            for n in owners
        ]
        assert example["labels"]["token_document"] == expected
        seen.update(expected)
    assert seen[True] > 1000 and seen[False] > 1000


def test_reordering(corpus, source):
    labels, longest = Counter(), Counter()
    for example in show(corpus, "sentence_reordering", 4000):
        shown, label = parts(example), example["labels"]["sentence_reordering"]
        in_order = [piece for _, piece in sorted(zip(ORDERS[label], shown, strict=True))]
        assert any("".join(in_order) in text for text in source.squeezed)
        assert all(piece[-1] in ".。" for piece in shown)
        labels[label] += 1
        if len(shown) == 3:
            longest[np.argmax([len(piece) for piece in in_order])] += 1
    assert len(labels) == 9 and max(labels.values()) < 1.6 * min(labels.values())
    assert max(longest.values()) < 1.2 * min(longest.values())


def test_reordering_with_more_pieces(corpus):
    examples = show(corpus, "sentence_reordering", 8000, **{"SentenceReordering.pieces": 4})
    assert {e["labels"]["sentence_reordering"] for e in examples} == set(range(1 + 2 + 6 + 24))


def test_distance(corpus, source):
    lengths = {0: [], 1: [], 2: []}
    for example in show(corpus, "sentence_distance", 6000):
        (a, i), (b, j) = (source.sentences[part] for part in parts(example))
        label = example["labels"]["sentence_distance"]
        assert label == (2 if a != b else 0 if j == i + 1 else 1)
        assert a != b or j not in (i, i - 1)
        assert source.documents[a].language == source.documents[b].language
        assert j > 0, "an opening sentence could never be adjacent, so it would show the class"
        lengths[label].append(len(example["tokens"]))
    assert [len(v) for v in lengths.values()] == pytest.approx([2000] * 3, rel=0.07)
    assert np.ptp([np.mean(v) for v in lengths.values()]) < 1


@pytest.mark.parametrize("keep", [True, False])
def test_trimming_keeps_the_junction_between_parts(tmp_path, keep):
    rng, words = random.Random(0), texts.WORDS[:40]
    sentences = [
        [f"Start {' '.join(rng.choices(words, k=rng.randint(30, 50)))} end{n}." for n in range(4)]
        for _ in range(60)
    ]
    text = texts.write_json_lines(tmp_path / "a.jsonl", map(" ".join, sentences))
    made, every = ernie_jax.prepare(text, tmp_path / "out"), sum(sentences, [])
    bindings = {"SEQ_LEN": 40, "SentenceDistance.keep_junctions": keep}
    for example in show(made, "sentence_distance+token_document", 100, **bindings):
        assert 32 < len(example["tokens"]) <= 40
        for part in "".join(example["tokens"][1:]).split("[SEP]")[:-1]:
            shown = part.replace("▁", " ").split()
            assert shown[0] == "start" and shown[-1].endswith(".") == keep
            # Whole words, from the two ends of one sentence.
            assert any(
                whole[:cut] + whole[len(whole) - len(shown) + cut :] == shown
                for whole in (sentence.lower().split() for sentence in every)
                for cut in range(1, len(shown) + 1)
            )


def test_token_document_counts_a_trimmed_middle_as_outside(tmp_path):
    middle = " ".join(texts.WORDS[:40])
    sentences = "Alpha twin {0} alpha {0} twin end.", "Beta pair {0} beta {0} pair fin."
    text = [" ".join([*sentences, "More here.", f"Last {n}."]).format(middle) for n in range(40)]
    made = ernie_jax.prepare(texts.write_json_lines(tmp_path / "a.jsonl", text), tmp_path / "out")
    seen = set()
    for example in show(made, "sentence_distance+token_document", 200, SEQ_LEN=48):
        labels = dict(zip(example["tokens"], example["labels"]["token_document"], strict=True))
        if example["labels"]["sentence_distance"] == 0 and "▁alpha" in labels:
            seen |= {(word, labels[f"▁{word}"]) for word in ("alpha", "twin", "beta", "pair")}
    assert seen == {("alpha", 1), ("twin", 0), ("beta", 1), ("pair", 0)}


def test_a_sentences_place_says_nothing_of_the_distance(tmp_path):
    text = [" ".join(f"Place {place} of text {n}." for place in "abcde") for n in range(300)]
    made = ernie_jax.prepare(texts.write_json_lines(tmp_path / "a.jsonl", text), tmp_path / "out")
    seen = Counter(
        (side, part[5], example["labels"]["sentence_distance"])
        for example in show(made, "sentence_distance", 6000)
        for side, part in enumerate(parts(example))
    )
    assert list(seen.values()) == pytest.approx([500] * 24, rel=0.15)


def test_text_without_spaces_is_still_masked(tmp_path):
    text = [
        "".join(random.Random(n).choices("กขคงจฉชซญดตถทนบปผพฟมยรลวสหอ", k=400)) for n in range(9)
    ]
    made = ernie_jax.prepare(texts.write_json_lines(tmp_path / "a.jsonl", text), tmp_path / "out")
    labels = [e["labels"]["knowledge_masking"] for e in show(made, "knowledge_masking", 50)]
    assert np.mean([bool(label) for row in labels for label in row]) > 0.1


def test_negatives_come_from_the_same_file(corpus, documents, source, tmp_path):
    texts.write_json_lines(tmp_path / "a.jsonl", documents[:60])
    texts.write_json_lines(tmp_path / "b.jsonl", documents[60:120])
    made = ernie_jax.prepare(tmp_path, tmp_path / "out", tokenizer=corpus.folder, quiet=True)
    for example in show(made, "sentence_distance"):
        assert len({source.sentences[part][0] < 60 for part in parts(example)}) == 1


@pytest.mark.parametrize("task", ["sentence_reordering", "sentence_distance", "discourse_relation"])
def test_every_part_opens_alike(corpus, task):
    """In Chinese too, where only a paragraph's first sentence has a space before it."""
    for example in show(corpus, task):
        for before, token in itertools.pairwise(example["tokens"]):
            assert before not in ("[CLS]", "[SEP]") or token.startswith("▁")


def test_discourse(cased_corpus, source):
    classes, counts = cased_corpus.manifest["markers"], Counter()
    for example in show(cased_corpus, "discourse_relation"):
        first, second = parts(example)
        n, i = source.sentences[first]
        following = source.documents[n].sentences[i + 1]
        marker = re.match("(?:(.+)[,，])?", following)
        label = classes[example["labels"]["discourse_relation"]]
        assert label == (marker[1] or "(no marker)").lower()
        assert second == squeeze(following[marker.end() :])
        opening = "".join(example["tokens"]).split("[SEP]")[1].lstrip("▁")[0]
        assert not opening.islower()
        counts[label] += 1
    assert len(counts) == 7 and max(counts.values()) < 0.25 * counts.total()


def test_the_stand_in_for_relevance(corpus, source):
    by_title = {squeeze(d.title): d for d in source.documents}
    by_lead = {squeeze(d.sentences[:2]): d for d in source.documents}
    overlap = {0: [], 1: [], 2: []}
    for example in show(corpus, "ir_relevance"):
        query, result = parts(example)
        asked, given, label = by_title[query], by_lead[result], example["labels"]["ir_relevance"]
        assert (asked is given) == (label == 0) and asked.language == given.language
        if asked.language == "en":
            ours, theirs = (set(" ".join(d.sentences[:2]).split()) for d in (asked, given))
            overlap[label].append(
                len((ours | set(asked.title.split())) & theirs - {"the", "of", "with", "that"})
            )
    assert np.mean(overlap[1]) > 2 * np.mean(overlap[2])


def test_a_click_log(corpus, documents, text_file, tmp_path):
    rng, log = random.Random(0), {}
    for document in documents:
        for sentence in document.sentences[:3]:
            log[document.title, sentence] = rng.randint(0, 1)
    rows = "".join(f"{query}\t{title}\t{click}\n" for (query, title), click in log.items())
    (tmp_path / "log.tsv").write_text("query\ttitle\tclicked\n" + rows, "utf-8")
    made = ernie_jax.prepare(
        text_file, tmp_path / "out", clicks=tmp_path / "log.tsv", tokenizer=corpus.folder
    )
    expected = {(squeeze(query), squeeze(title)): 1 - c for (query, title), c in log.items()}
    examples = show(made, "ir_relevance")
    for example in examples:
        query, title = parts(example)
        assert example["labels"]["ir_relevance"] == expected.get((query, title), 2)
        assert query.isascii() == title.isascii()
    assert {e["labels"]["ir_relevance"] for e in examples} == {0, 1, 2}
    assert made.counts["validation"]["relevance_pairs"] > 0


@pytest.mark.parametrize(
    ("text", "refused"),
    [
        (
            ["One is here. Two is here. Three is here. Four."],
            {"sentence_distance", "capitalization"},
        ),
        (
            [f"Only sentence {n} here." for n in range(30)],
            {"sentence_distance", "sentence_reordering", "token_document"},
        ),
        ([f"all is low. all {n} low. yes it is." for n in range(30)], {"capitalization"}),
        (
            [
                d.text.replace("，", "").replace("因此", "").replace("然而", "")
                for d in texts.chinese(30)
            ],
            {"capitalization"},
        ),
        (
            ["Yes", "no", "Maybe"],
            {"knowledge_masking", "token_document", "sentence_distance", "sentence_reordering"}
            | {"capitalization"},
        ),
    ],
)
def test_odd_corpora_are_fed_or_refused(tmp_path, text, refused):
    source = texts.write_json_lines(tmp_path / "a.jsonl", text)
    made = ernie_jax.prepare(source, tmp_path / "out", quiet=True)
    for task in (
        "knowledge_masking",
        "capitalization",
        "token_document",
        "sentence_reordering",
        "sentence_distance",
        "discourse_relation",
        "ir_relevance",
    ):
        if task in refused | {"discourse_relation", "ir_relevance"}:
            with pytest.raises(UserError, match=f"cannot feed {task}: .+"):
                show(made, task)
        else:
            assert all(task in example["labels"] for example in show(made, task, 50))


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("capitalisation", "Did you mean capitalization"),
        ("sentence_distance+sentence_reordering", "two sentence-level"),
        ("ir_relevance+token_document", "carry only their class"),
    ],
)
def test_impossible_tasks(corpus, task, message):
    with pytest.raises(UserError, match=message):
        show(corpus, task)
