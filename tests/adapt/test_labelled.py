"""Reading labelled files, and cutting and packing their examples."""

import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

from ernie_jax import UserError
from ernie_jax.adapt import shapes
from ernie_jax.adapt.epochs import Epochs
from ernie_jax.adapt.kinds.answering import Answering
from ernie_jax.adapt.kinds.tagging import Tagging
from ernie_jax.adapt.labelled import LabelledData
from ernie_jax.adapt.sources import rows_of
from ernie_jax.adapt.table import Fields, Row
from ernie_jax.adapt.windows import WindowTokenizer
from tests import texts


def lines(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(name, train, dev=None, kind=None, texts=(), label=None):
        paths = tmp_path / name, tmp_path / f"dev-{name}"
        for path, content in zip(paths, (train, train if dev is None else dev), strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return LabelledData.read(*paths, kind, texts, label, "utf-8")

    return read


def parquet(names, **columns):
    features = {"label": {"names": names}, "ner_tags": {"feature": {"names": names}}}
    table = pa.table(
        columns, metadata={"huggingface": json.dumps({"info": {"features": features}})}
    )
    pq.write_table(table, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


REVIEWS = [(('Good, "very"',), "1"), (("坏",), "0")]
PAIRS = [(("a", "b"), "yes"), (("c", "d"), "no")]
WORDS = [(("New York .",), ["B-LOC", "I-LOC", "O"]), (("#北京市",), ["O", "B-LOC", "O"])]
QUESTIONS = [(("Who?", "Al met Al."), [("Al", 7)])]
QUESTION, ANSWER = {"question": "Who?", "context": "Al met Al."}, {"text": "Al", "answer_start": 7}
SQUAD = {
    "data": [{"paragraphs": [{**QUESTION, "qas": [{"question": "Who?", "answers": [ANSWER]}]}]}]
}
TOKENS = [["New", "York", "."], ["#", "北京", "市"]]
FILES = {
    "sst.tsv": ('sentence\tlabel\nGood, "very"\t1\n坏\t0\n', REVIEWS),
    "excel.CSV": (
        '\ufeffReviews\r\n\r\nReview;Sentiment\r\n"Good, ""very""";1.0\r\n;\r\n坏;0 \r\n',
        REVIEWS,
    ),
    "rows.jsonl": (lines(*({"text": t, "label": int(n)} for (t,), n in REVIEWS)), REVIEWS),
    "cola.tsv": ('gj04\t1\t\tGood, "very"\nc-05\t0\t*\t坏\n', REVIEWS),
    "mrpc.tsv": (
        "\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\nyes\t1\t2\ta\tb\nno\t3\t4\tc\td\n",
        PAIRS,
    ),
    "qnli.tsv": ("index\tquestion\tsentence\tlabel\n0\ta\tb\tyes\n1\tc\td\tno\n", PAIRS),
    "mnli.tsv": ("sentence1\tsentence2\tlabel1\tgold_label\na\tb\tno\tyes\nc\td\tno\tno\n", PAIRS),
    "hub.parquet": (
        parquet(["no", "yes"], premise=["a", "c"], hypothesis=["b", "d"], label=[1, 0]),
        PAIRS,
    ),
    "ner.jsonl": (
        lines(*({"tokens": t, "tags": w[1]} for t, w in zip(TOKENS, WORDS, strict=True))),
        WORDS,
    ),
    "ner.parquet": (
        parquet(["O", "B-LOC", "I-LOC"], tokens=TOKENS, ner_tags=[[1, 2, 0], [0, 1, 0]]),
        WORDS,
    ),
    "ner.csv": ("words,tags\n\"['New', 'York', '.']\",B-LOC I-LOC O\n# 北京 市,O B-LOC O\n", WORDS),
    "wnut.annotated": ("New\tB-LOC\nYork\tI-LOC\n.\tO\n\t\n#\tO\n北京\tB-LOC\n市\tO", WORDS),
    "eng.train": (
        "-DOCSTART- -X- O O\r\n\r\nNew N B-NP B-LOC\r\nYork N I-NP I-LOC\r\n. . O O\r\n\r\n\r\n"
        "# # O O\r\n北京 N O B-LOC\r\n市 N O O\r\n",
        WORDS,
    ),
    "uner.iob2": (
        "# text = New York.\n1\tNew\tB-LOC\t-\n2\tYork\tI-LOC\t-\n3\t.\tO\t-\n\n"
        "# sent_id = 2\n1\t#\tO\t-\n2\t北京\tB-LOC\t-\n3\t市\tO\t-\n",
        WORDS,
    ),
    "numpy.csv": ("tokens,tags\n['New' 'York' '.'],['B-LOC' 'I-LOC' 'O']\n", WORDS[:1]),
    "first.bio": ("B-LOC\tNew\nI-LOC\tYork\nO\t.\n", WORDS[:1]),
    "header.conll": ("word\ttag\nNew\tB-LOC\nYork\tI-LOC\n.\tO\n", WORDS[:1]),
    "one.conll": ("1 CD O\n\nEU NNP B-ORG\n", [(("1",), ["O"]), (("EU",), ["B-ORG"])]),
    "germeval.tsv": ("1\tNew\tB-LOC\tO\n2\tYork\tI-LOC\tB-LOC\n3\t.\tO\tO\n", WORDS[:1]),
    "ud.conllu": (
        "# newdoc\n# text = An E-mail\n"
        + "".join(
            f"{n}\t{w}\t_\t{t}" + "\t_" * 6 + "\n"
            for n, w, t in (("1-2", "x", "_"), (1, "a", "DET"), (2, "b", "X"))
        ),
        [(("a b",), ["DET", "X"])],
    ),
    "totals.csv": ('text,label\n"Good, ""very""",1\n坏,0\n,1\n', REVIEWS),
    "start.csv": ("question,context,answer,answer_start\nWho?,Al met Al.,Al,7\n", QUESTIONS),
    "word.csv": (
        "question,context,answer\nq,in 1990 he had 9,9\n",
        [(("q", "in 1990 he had 9"), [("9", 15)])],
    ),
    "squad.json": (json.dumps(SQUAD), QUESTIONS),
    "squad2.json": (json.dumps({"version": "v2.0", **SQUAD}, indent=2), QUESTIONS),
    "flat.jsonl": (lines({**QUESTION, "answers": [ANSWER]}), QUESTIONS),
    "hub.jsonl": (lines({**QUESTION, "answers": {k: [v] for k, v in ANSWER.items()}}), QUESTIONS),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_as_its_publisher_ships_it(read, name):
    content, expected = FILES[name]
    task = read(name, content)
    assert [(e.texts, e.label) for e in task.train] == expected
    assert [(e.texts, e.label) for e in task.dev] == expected


@pytest.mark.parametrize(
    ("content", "flags", "kind", "label"),
    [
        ("text,label\na,0\nb,10\nc,9\n", {}, "classification", "label"),
        ("text,label\na,0.5\nb,1\n", {}, "regression", "label"),
        ("sentence1,sentence2,score\na,b,0\nc,d,5\n", {}, "regression", "score"),
        ("text,score,label\na,0.5,x\nb,1,y\n", {}, "classification", "label"),
        ("text,score,label\na,0.5,x\nb,1,y\n", {"label": "score"}, "regression", "score"),
        ("text,label\na,0\nb,1\n", {"kind": "regression"}, "regression", "label"),
        ("query,title,label\na,b,0\na,c,1\n", {}, "ranking", "label"),
        ("query,title,label\na,b,0\nd,c,1\n", {}, "classification", "label"),
        ("query,title,score\na,b,0.1\na,c,0.7\n", {}, "regression", "score"),
        ("text,score,label\na,0.5,x\nb,1,y\n", {"kind": "regression"}, "regression", "score"),
        ("tokens,pos\na b,X Y\n", {"label": "pos"}, "tagging", "pos"),
        ("text,tokens,label\na,1,x\nb,1,y\n", {}, "classification", "label"),
        ("question,context,label\na,b,x\nd,c,y\n", {}, "classification", "label"),
        ("question,context,answer\na,b c,b\n", {}, "answering", "answer"),
        ("x,y,z\na,b,0\nd,c,1\n", {"texts": ["y", "x"], "label": "z"}, "classification", "z"),
    ],
)
def test_the_kind_is_inferred_and_flags_override_it(read, content, flags, kind, label):
    task = read("a.csv", content, **flags)
    assert (task.kind.name, task.fields.label) == (kind, label)
    if "10" in content:
        assert task.kind.outputs == ["0", "9", "10"]


GOOD = "text,label\na,pos\nb,neg\n"


@pytest.mark.parametrize(
    ("name", "train", "dev", "message"),
    [
        ("a.csv", GOOD, GOOD + "c,Pos\n", r"dev-a.csv, line 4: the label 'Pos' is not in.*'pos'"),
        ("a.csv", GOOD + "c,\n", GOOD, "a.csv, line 4: the label is missing"),
        ("a.csv", GOOD, "text\na\n", "dev-a.csv, line 1: no 'label' field"),
        ("a.csv", "x,y\na,b\n", GOOD, r"\['x', 'y'\].*--text-field"),
        ("a.csv", "text,class,topic\na,b,c\n", GOOD, "'class' or 'topic'.*--label-field"),
        ("a.csv", "text,label\na,x\n", GOOD, "only the label 'x'"),
        ("a.csv", "text,label\n", GOOD, "has no rows"),
        ("a.csv", "", GOOD, "is empty"),
        ("a.csv", "text,label\n" + "a,0.5\n" * 20 + "b,n/a\n", GOOD, "line 22: .*'n/a' is not a"),
        ("a.csv", "text;label\na;3,5\nb;1,5\n", GOOD, "line 2: .*'3,5' is not a number"),
        ("a.csv", "text,score\na,high\n", GOOD, "line 2: regression needs a number"),
        ("a.csv", GOOD + "c,NaN\n", GOOD, "line 4: the label is missing"),
        ("a.csv", GOOD + "c,pos\nd,POS\n", GOOD, "line 5: the label 'POS' is spelt 'pos'"),
        ("a.csv", GOOD + "c,\"['x', 'y']\"\n", GOOD, "line 4: expected one label"),
        ("a.txt", "Some prose, text and more.\n", GOOD, "no header"),
        ("a.csv", "text,score\na,1\nb,1\n", None, "Every label in the training file is 1"),
        ("a.jsonl", lines({"text": "a", "label": 1}, {"text": "b"}), None, "line 2: no 'label'"),
        ("a.jsonl", lines({"text": "a", "label": None}), None, "line 1: the label is missing"),
        ("a.jsonl", lines({"text": "a", "labels": [1, 2]}), None, "line 1: expected one label"),
        ("a.jsonl", lines({"tokens": ["a"], "tags": []}), None, r"line 1: 1 word\(s\), but 0"),
        ("a.conll", "a O\nb B-X\n\nc\n", None, "line 4: 1 column"),
        ("a.txt", "a O\nb B-X\n\nc\n" + "d O\n" * 20, None, "line 4: 1 column"),
        ("a.conll", "a O\nb B-X\n", "a O\n\nb O\nc B-Y\n", "from line 3: the label 'B-Y'"),
        ("a.jsonl", lines({**QUESTION, "answer": "Bo"}), None, "line 1: the answer 'Bo' is not in"),
        ("a.jsonl", lines({**QUESTION, "answer": None}), None, "line 1: the answer is missing"),
        ("a.json", '{"data": [{"title": 1}]}', None, "not laid out as SQuAD"),
    ],
)
def test_bad_input_is_named_with_its_line(read, corpus, name, train, dev, message):
    with pytest.raises(UserError, match=message):
        task = read(name, train, dev)
        task.kind.windows(task.dev, WindowTokenizer(corpus.vocabulary, 32))


def test_the_dev_file_may_use_other_usual_names_but_not_replace_a_named_column(read):
    assert read("a.csv", GOOD, "sentence,class\nc,pos\n").dev[0][1:3] == (("c",), "pos")
    for flags in ({"label": "stars"}, {"texts": ["title"]}):
        with pytest.raises(UserError, match="dev-a.csv, line 1: no '(stars|title)' field"):
            read("a.csv", "title,text,stars,label\na,b,1,pos\nc,d,2,neg\n", GOOD, **flags)


@pytest.mark.parametrize("layout", ["texts", "words"])
@pytest.mark.parametrize(
    "rows",
    [
        ["I loved it.", "Please call, text, or email", "Fast, cheap, good"],
        ["北京。", "上海。"],
        ["Take B-12"],
    ],
)
def test_plain_text_is_a_text_a_line_whatever_it_looks_like(tmp_path, layout, rows):
    (tmp_path / "a.txt").write_text("\n".join(rows), "utf-8")
    (tmp_path / "b.txt").write_text(lines(*({"text": row} for row in rows)), "utf-8")
    for name in ("a.txt", "b.txt"):
        (found,) = rows_of(tmp_path / name, Fields(layout, ["sentence"]), (), "utf-8")
        assert [row.texts[0] for row in found] == rows


@pytest.mark.parametrize(("tags", "metric"), [("B O", "f1"), ("B_x O", "f1"), ("I N", "accuracy")])
def test_tags_are_scored_as_entities_where_they_mark_any(read, tags, metric):
    assert read("a.csv", f"tokens,tags\na b,{tags}\n").kind.metric == metric


def test_truncation_is_that_of_transformers(corpus, documents):
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(corpus.folder)
    rng, text = random.Random(0), documents[0].text + documents[-1].text
    for parts in (1, 2):
        examples = [[text[: rng.randint(1, 150)] for _ in range(parts)] for _ in range(200)]
        for example, window in zip(
            examples, WindowTokenizer(corpus.vocabulary, 32).truncate(examples), strict=True
        ):
            expected = tokenizer(*example, truncation=True, max_length=32)
            assert window.tokens == expected["input_ids"]
            assert window.first_length == expected["token_type_ids"].count(0)
            assert window.truncated == (len(tokenizer(*example)["input_ids"]) > 32)


def as_logits(labels, classes):
    return 9.0 * np.eye(classes)[np.array(labels)]


@pytest.mark.parametrize("words", [texts.WORDS, texts.CHINESE_WORDS], ids=["en", "zh"])
def test_perfect_outputs_decode_to_the_tags_however_long_the_sentence(corpus, words):
    rng, examples, pieces = random.Random(0), [], {p.strip("▁") for p in corpus.vocabulary.pieces}
    # A Chinese piece that spans two words can give only one tag.
    words = [word for word in words[:40] if not any(word in p and word != p for p in pieces)]
    for size in (0, 1, 7, 90):
        tags = rng.choices(["O", "B-x", "B-y"], k=size)
        examples.append(Tagging.read(Row("", [rng.choices(words, k=size)], tags), True))
    kind = Tagging.fit(examples)
    windows = kind.windows(examples, WindowTokenizer(corpus.vocabulary, 16))
    assert max(len(window.tokens) for window in windows) == 16
    predictions = kind.decode(examples, windows, [as_logits(w.label, 5) for w in windows])
    assert [p["tags"] for p in predictions] == [e.label for e in examples]


@pytest.mark.parametrize("which", [0, -1], ids=["en", "zh"])
def test_perfect_outputs_decode_to_the_answer_in_any_window(corpus, documents, which):
    sentences = [s for d in (documents[::-1] if which else documents)[:9] for s in d.sentences][:30]
    # Cleaning removes these, and offsets must still be the user's.
    context, examples = "\ufeff " + "\u200b\r\n".join(sentences), []
    for sentence in sentences:
        start = context.index(sentence)
        answers = [{"text": sentence, "answer_start": start}]
        examples.append(Answering.read(Row("", ["Which?", context], answers), True))
    examples.append(Answering.read(Row("", ["Which?", context], []), True))
    kind = Answering.fit(examples)
    windows = kind.windows(examples, WindowTokenizer(corpus.vocabulary, 128))
    assert len(windows) > 2 * len(examples)
    logits = [as_logits(window.label, len(window.tokens)).T for window in windows]
    predictions = kind.decode(examples, windows, logits)
    assert [p["answer"] for p in predictions] == [*sentences, ""]
    assert [context[p["start"] : p["end"]] for p in predictions] == [*sentences, ""]
    assert kind.score(examples, predictions) == {"exact_match": 1, "f1": 1}


@pytest.mark.parametrize("seed", range(4))
def test_an_epoch_uses_every_window_once_in_full_rows(seed):
    lengths = np.random.default_rng(seed).gamma(4, 6, 2000).astype(int).clip(2, 128).tolist()
    epochs = Epochs(lengths, shapes.row_length(lengths), 32, seed, epochs=2)
    (size, length, slots), orders = epochs.shape, []
    for first, last in zip([0, *epochs.ends], epochs.ends, strict=False):
        steps = [epochs.rows(step) for step in range(first + 1, last + 1)]
        rows = [row for step in steps for row in step]
        orders.append([window for row in rows for window in row])
        assert sorted(orders[-1]) == list(range(2000))
        assert max(map(len, steps)) <= size and max(map(len, rows)) <= slots
        assert max(sum(lengths[window] for window in row) for row in rows) <= length
        assert sum(lengths) / (len(steps) * size * length) > 0.94 and 28 < 2000 / len(steps) < 36
    assert orders[0] != orders[1]
    assert Epochs(lengths, length, 32, seed, steps=90).ends == [epochs.ends[0], 90]
