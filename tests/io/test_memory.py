"""Rows in memory and Hub data sets, against the same rows in a JSON Lines file."""

import itertools
import json
import runpy
import subprocess
import sys
import tracemalloc
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from typer.testing import CliRunner

import ernie_jax
from ernie_jax import Outage, UserError
from ernie_jax.adapt.labelled import LabelledData
from ernie_jax.adapt.sources import rows_of
from ernie_jax.adapt.table import Fields
from ernie_jax.cli.commands import app
from ernie_jax.corpus.build import pipeline, readers, spool
from ernie_jax.corpus.build.inputs import find_inputs
from ernie_jax.corpus.store.vocabulary import Vocabulary
from tests import texts
from tests.corpus.test_prepare import contents

ROOT = Path(__file__).parents[2]
TUNED = ROOT / "tests" / "released" / "tuned"
FORMS = {
    "list": list,
    "generator": lambda rows: (row for row in rows),
    "pandas": pd.DataFrame,
    "nullable pandas": lambda rows: pd.DataFrame(rows).convert_dtypes(),
    "pandas from arrow": lambda rows: pa.Table.from_pylist(rows).to_pandas(),
    "arrow": pa.Table.from_pylist,
    "dataset": datasets.Dataset.from_list,
    "formatted dataset": lambda rows: datasets.Dataset.from_list(rows).with_format("pandas"),
    "stream": lambda rows: datasets.Dataset.from_list(rows).to_iterable_dataset(),
}
REVIEWS = [
    {"id": n, "review": f"{word} {texts.WORDS[n % 2]}", "label": ("bad", "good")[n % 2]}
    for n, word in enumerate(texts.WORDS[2:302])
]
TASKS = {
    "classification": [*REVIEWS, {"id": 300, "review": None, "label": None}],
    "tagging": [{"tokens": ["Ada", "came"], "tags": ["B-x", "O"]}],
    "answering": [
        {
            "question": "Who?",
            "context": "Ada, Ada",
            "answers": {"text": ["Ada"], "answer_start": [5]},
        }
    ],
    "regression": [{"sentence1": "a", "sentence2": "b", "score": n / 4} for n in range(9)],
}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path_factory):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("cache"))


@pytest.fixture
def hub(tmp_path):
    """A data set laid out as on the Hub, with two configurations."""
    card = "---\nconfigs:\n"
    for config, rows in (("a", REVIEWS[:60]), ("b", REVIEWS[60:120])):
        card += f"- config_name: {config}\n  data_dir: {config}\n"
        (tmp_path / "hub" / config).mkdir(parents=True)
        for split, part in (("train", rows[:50]), ("validation", rows[50:])):
            dataset = datasets.Dataset.from_list(part).class_encode_column("label")
            dataset.to_parquet(tmp_path / "hub" / config / f"{split}.parquet")
    (tmp_path / "hub" / "README.md").write_text(card + "---\n")
    return f"hf:{tmp_path / 'hub'}"


def saved(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read(train, dev=None, kind=None):
    return LabelledData.read(train, dev, kind, (), None, "utf-8")


def pairs(examples):
    return [(example.texts[0], example.label) for example in examples]


def expected(rows):
    return [(row["review"], row["label"]) for row in rows]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_task_of_the_file(tmp_path, form):
    for kind, rows in TASKS.items():
        path = saved(tmp_path / "a.jsonl", rows)
        task, of_file = read(FORMS[form](rows), FORMS[form](rows)), read(path, path)
        assert task.kind.name == kind
        assert (task.record(), task.skipped) == (of_file.record(), of_file.skipped)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_corpus_of_the_file(corpus, documents, tmp_path, form):
    rows = [{"title": d.title, "Body": d.text} for d in documents[:12]]
    rows.insert(3, {"title": "Empty", "Body": None})
    for name, given in (("file", lambda r: saved(tmp_path / f"{len(r)}.jsonl", r)), (form, None)):
        train, held_out = map(given or FORMS[form], (rows[:10], rows[10:]))
        ernie_jax.prepare(
            train, tmp_path / name, validation=held_out, tokenizer=corpus.folder, quiet=True
        )
    assert contents(tmp_path / form) == contents(tmp_path / "file")


def test_a_list_may_mix_paths_and_tables(text_file, documents):
    sources = iter([pd.DataFrame({"text": ["First."]}), text_file, [{"text": "Last."}]])
    inputs = find_inputs(sources, readers.Options(), Counter())[0]
    found = [document.text for item in inputs for document in item.read(Counter())]
    assert found == ["First.", *(document.text for document in documents), "Last."]


def test_predictions_and_vectors_are_those_of_the_file(tmp_path):
    rows = [{"id": 7, "words": "of the", "n": 0.5}, {"id": 8, "words": None, "n": None}]
    path, model = saved(tmp_path / "a.jsonl", rows), ernie_jax.load(TUNED, quiet=True)
    predictions = model.predict(path, text_field="words", keep="n")
    vectors = model.embed(path, text_field="words")
    assert [(p["id"], p["n"]) for p in predictions] == [(7, 0.5), (8, None)]
    for form in FORMS.values():
        found = model.predict(form(rows), text_field="words", keep="n")
        assert json.dumps(found) == json.dumps(predictions)
        np.testing.assert_array_equal(model.embed(form(rows), text_field="words"), vectors)
        if not isinstance(table := form(rows), list) and hasattr(table, "shape"):
            np.testing.assert_array_equal(model.embed(table["words"]), vectors)
    assert ernie_jax.predict(TUNED, iter(rows), text_field="words", keep="n") == predictions
    np.testing.assert_array_equal(ernie_jax.embed(TUNED, iter(rows), text_field="words"), vectors)


def test_class_numbers_become_names():
    dataset = datasets.Dataset.from_list(REVIEWS).class_encode_column("label")
    assert list(dataset["label"][:2]) == [0, 1]
    for source in (dataset, dataset.to_iterable_dataset(), dataset.data.table):
        assert pairs(read(source).train) == expected(REVIEWS)
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-x"]))
    tagged = datasets.Dataset.from_list([{"tokens": ["Ada", "came"], "tags": [1, 0]}])
    assert read(tagged.cast_column("tags", tags)).train[0].label == ["B-x", "O"]


def test_a_data_sets_transform_is_kept():
    dataset = datasets.Dataset.from_dict({"text": ["a"]})
    upper = dataset.with_transform(lambda batch: {"text": [t.upper() for t in batch["text"]]})
    assert next(rows_of(upper, Fields("texts", ["text"]), (), "utf-8"))[0].texts == ["A"]


def test_one_generator_may_be_both_sets():
    rows = iter(REVIEWS)
    task = read(rows, rows)
    assert pairs(task.train) == pairs(task.dev) == expected(REVIEWS)


@pytest.mark.parametrize(
    "bad", [{"review": "x"}, {"review": "x", "label": None}, {"review": ["x"], "label": "good"}]
)
def test_a_bad_row_has_the_message_that_it_has_in_a_file(tmp_path, bad):
    rows, messages = [*REVIEWS[:2], bad], []
    for source in (saved(tmp_path / "a.jsonl", rows), iter(rows)):
        with pytest.raises(UserError) as caught:
            read(source)
        messages.append(str(caught.value))
    assert messages[1].startswith("The training set, row 3: ")
    assert messages[1].partition("row 3")[2] == messages[0].partition("line 3")[2]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: datasets.DatasetDict(a=datasets.Dataset.from_list(REVIEWS)), r"splits \['a'\]"),
        (lambda: {"text": ["a", "b"]}, r"is a dictionary.*pyarrow.table\(columns\)"),
        (lambda: [{"text": "a"}, "b"], "row 2: expected a dictionary"),
        (lambda: [{"text": "a"}, {"text": 5}], "row 2: 'text' must be a string"),
        (lambda: [{"text": "\ud800"}], "row 1: not Unicode"),
        (lambda: [{"q": "a"}], r"row 1: no 'text' field among \['q'\].*--text-field"),
        (lambda: pd.DataFrame([["a", "b"]], columns=["text"] * 2), "several columns"),
        (lambda: iter(()), "has no text"),
        (lambda: itertools.repeat("A text. " * 99), "is not a path. Give texts as rows"),
        (lambda: 5, "must be a path or an iterable"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(tmp_path, source, message):
    with pytest.raises(UserError, match=message):
        ernie_jax.prepare(source(), tmp_path / "out", quiet=True)
    assert not (tmp_path / "out").exists()


def test_a_stream_is_read_in_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_PART_BYTES", 1 << 18)
    monkeypatch.setattr(pipeline, "split", mock.Mock(side_effect=KeyboardInterrupt))
    endless = ({"text": f"{n} " + "word " * 4000} for n in itertools.count())
    prepare = ernie_jax.prepare
    tracemalloc.start()
    with pytest.raises(KeyboardInterrupt):
        prepare(endless, tmp_path, limit=1500, quiet=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6e6 < 30e6 < sum(path.stat().st_size for path in tmp_path.rglob("*.text"))


@pytest.mark.parametrize("same_rows", [True, False])
def test_prepare_resumes_only_with_the_same_rows(documents, tmp_path, same_rows):
    prepare = partial(ernie_jax.prepare, workers=1, quiet=True)
    rows = [{"text": document.text} for document in documents[:12]]
    # The index, whose hashes ignore letter case, would not tell these apart.
    first = rows if same_rows else [{"text": row["text"].upper()} for row in rows]
    stop = mock.patch.object(Vocabulary, "save", side_effect=KeyboardInterrupt)
    with stop, pytest.raises(KeyboardInterrupt):
        prepare(iter(first), tmp_path / "resumed", cased=True)
    with mock.patch.object(pipeline, "_write_shard", wraps=pipeline._write_shard) as write:
        prepare(iter(rows), tmp_path / "resumed", cased=True)
    assert write.called != same_rows
    prepare(rows, tmp_path / "fresh", cased=True)
    assert contents(tmp_path / "resumed") == contents(tmp_path / "fresh")


def test_a_finished_corpus_is_never_taken_for_that_of_other_rows(corpus, tmp_path):
    prepare = partial(ernie_jax.prepare, out=tmp_path, tokenizer=corpus.folder, quiet=True)
    stop = mock.patch("ernie_jax.io.files.remove_partial", side_effect=[None, KeyboardInterrupt])
    with stop, pytest.raises(KeyboardInterrupt):
        prepare(REVIEWS[:9], text_field="review")
    assert (tmp_path / "corpus.json").exists()
    with pytest.raises(UserError, match="not empty"):
        prepare(REVIEWS[9:], text_field="review")


def test_lists_import_no_table_library():
    code = (
        "import sys; from ernie_jax.adapt.sources import rows_of, Fields;"
        "[rows_of(s, Fields('texts', ['text']), (), 'utf-8') for s in (['a'], [{'text': 'a'}])];"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "pyarrow", "datasets"} & set(loaded)


def test_a_hub_name_chooses_the_configuration_and_the_split(hub):
    name = f"{hub}:b"
    task = read(name, name)
    assert pairs(task.train + task.dev) == expected(REVIEWS[60:120]) and len(task.dev) == 10
    assert pairs(read(f"{hub}:a@validation").train) == expected(REVIEWS[50:60])
    for bad, message in (
        (hub, r"Config name is missing.*\['a', 'b'\]"),
        (f"{hub}:c", "'c' not found"),
        (f"{name}@test", r"no test split, only \['train', 'validation'\]"),
        (f"{hub}/absent", "cannot be read"),
    ):
        with pytest.raises(UserError, match=message):
            read(bad)


def test_commands_take_hub_names(hub, corpus, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    name, field = f"{hub}:a", "--text-field=review"
    out = "--out", tmp_path / "corpus", "--tokenizer", corpus.folder
    assert "50 to train on, 10 held out" in run("prepare", name, "--validation", name, field, *out)
    lines = run("predict", TUNED, f"{name}@validation", field).splitlines()
    assert [json.loads(line)["id"] for line in lines] == list(range(50, 60))


def test_a_loading_script_is_refused_and_an_outage_is_no_mistake(tmp_path):
    (tmp_path / f"{tmp_path.name}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match="scripts are no longer supported"):
        read(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()
    down = mock.patch.object(datasets, "load_dataset", side_effect=ConnectionError("No route"))
    with down, pytest.raises(Outage, match="No route"):
        read("hf:some/name")


def test_a_missing_extra_is_named_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    model, out = tmp_path / "absent", tmp_path / "out"
    for call in (
        lambda: ernie_jax.prepare("hf:a", out),
        lambda: ernie_jax.finetune(model, REVIEWS, "hf:a", out),
        lambda: ernie_jax.meta_prompt(model, "hf:a", out),
        lambda: ernie_jax.predict(model, "hf:a"),
        lambda: ernie_jax.embed(model, "hf:a"),
    ):
        with pytest.raises(UserError, match=r'pip install "\.\[datasets\]"'):
            call()
    assert not out.exists()


def test_the_held_out_share_keeps_copies_together_and_every_label_in_training():
    rare = [{"review": f"rare {n}", "label": f"rare-{n}"} for n in range(30)]
    rows = REVIEWS + [row | {"review": row["review"].upper()} for row in REVIEWS] + rare
    task = read(rows).with_dev_from_train()
    train, dev = ({text.lower() for text, _ in pairs(split)} for split in (task.train, task.dev))
    assert (len(dev), len(task.dev), len(task.train)) == (33, 66, 564) and not train & dev
    assert {label for _, label in pairs(task.train)} == {row["label"] for row in rows}
    assert sorted(pairs(read(rows[::-1]).with_dev_from_train().dev)) == sorted(pairs(task.dev))
    labels = Counter(e.label for e in read(REVIEWS).with_dev_from_train(148).train)
    assert labels == {"good": 148, "bad": 148}
    with pytest.raises(UserError, match="too small.*--dev"):
        read(REVIEWS[:2]).with_dev_from_train()


def test_the_held_out_share_keeps_a_querys_candidates_together():
    rows = [
        {"query": query, "passage": passage, "label": int(passage == "b")}
        for passage in "abc"
        for query in texts.WORDS[:40]
    ]
    task = read(rows).with_dev_from_train()
    assert task.kind.name == "ranking"
    assert list(Counter(example.texts[0] for example in task.dev).values()) == [3] * 4


def test_the_example_runs_and_its_job_is_that_of_a_file(reference, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["in_memory.py", str(reference), str(tmp_path)])
    names = runpy.run_path(str(ROOT / "examples" / "in_memory.py"), run_name="__main__")
    assert "9 of 96 rows are held out" in capsys.readouterr().out
    assert [prediction["id"] for prediction in names["predictions"]] == [7, 8]
    path = saved(tmp_path / "a.jsonl", names["reviews"])
    # A folder refuses to resume with any other examples.
    tune = partial(ernie_jax.finetune, reference, out=tmp_path / "tuned", epochs=2)
    assert tune(path) == names["scores"]
    with pytest.raises(UserError, match="another"):
        tune(names["reviews"][1:])
    with pytest.raises(UserError, match="out=FOLDER"):
        ernie_jax.finetune(reference, path, tmp_path / "other")
