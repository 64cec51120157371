"""Fine-tuning, predicting and embedding, against transformers on the exported models."""

import json
import os
import random
import shutil
import signal
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

import ernie_jax
from ernie_jax import Stopped, UserError
from ernie_jax.adapt import batching, sources
from ernie_jax.adapt.labelled import LabelledData
from ernie_jax.adapt.tuning import Tuning
from ernie_jax.train.storage.checkpoints import read_item
from ernie_jax.train.storage.run_folder import RunFolder
from tests import devices, texts
from tests.data.test_stream import same
from tests.hub.test_init import make_model
from tests.train.test_run import metrics

FAST = {"LEARNING_RATE": 0.01, "SEQ_LEN": 48, "BATCH_SIZE": 16}


def make_row(kind, rng):
    """The answer depends on where one word stands, in English or in Chinese."""
    is_chinese = rng.random() < 0.3
    # No piece of the vocabulary holds more than the marking word.
    (mark, *others), space = (texts.CHINESE_WORDS[18:], "") if is_chinese else (texts.WORDS, " ")
    words = rng.choices(others[:12], k=rng.randint(1, 60 if kind == "answering" else 6))
    at, is_marked = rng.randrange(len(words)), kind == "answering" or rng.random() < 0.5
    words[at] = mark if is_marked else words[at]
    text, query = space.join(words), rng.choice(texts.WORDS[1:9])
    return {
        "classification": {"text": text, "label": "有" if is_marked else "none"},
        "regression": {"sentence1": query, "sentence2": text, "score": 500.5 + 100 * is_marked},
        "ranking": {"query": query, "passage": text, "label": int(is_marked)},
        "tagging": {"tokens": words, "tags": ["B-x" if word == mark else "O" for word in words]},
        "answering": {"question": query, "context": text, "answers": [mark]},
    }[kind]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    def files(kind):
        rng, folder = random.Random(0), tmp_path_factory.mktemp(kind)
        for name, count in (("train", 400), ("dev", 40)):
            rows = [{"id": number, **make_row(kind, rng)} for number in range(count)]
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return folder / "train.jsonl", folder / "dev.jsonl", rows

    return files


def load(run, out, task, format=None):
    ernie_jax.export(run, out, format=format, quiet=True)
    name = json.loads((out / "config.json").read_text())["architectures"][0]
    assert name == f"{(format or 'ernie').title()}For{task}"
    model, report = getattr(transformers, name).from_pretrained(out, output_loading_info=True)
    assert not any(report.values())
    return model.eval(), transformers.AutoTokenizer.from_pretrained(out)


@pytest.fixture(scope="module")
def classifier(reference, data, tmp_path_factory):
    (train, dev, rows), out = data("classification"), tmp_path_factory.mktemp("tuned")
    ernie_jax.finetune(reference, train, dev, out, epochs=4, gin_bindings=FAST, quiet=True)
    return out, train, dev, rows


@pytest.mark.parametrize("format", ["ernie", "bert"])
def test_a_classifier_learns_and_predicts_as_its_pipeline(classifier, tmp_path, format):
    tuned, _, dev, rows = classifier
    ours = ernie_jax.predict(tuned, dev, all_scores=True)
    accuracy = np.mean([p["label"] == row["label"] for p, row in zip(ours, rows, strict=True)])
    assert json.loads((tuned / "eval.json").read_text())["accuracy"] == accuracy > 0.95
    assert [p["id"] for p in ours] == list(range(40))
    load(tuned, tmp_path, "SequenceClassification", format)
    pipeline = transformers.pipeline("text-classification", str(tmp_path), top_k=None)
    inputs = [row["text"] for row in rows] + ["[MASK] " * 99, "."]
    with mock.patch.object(sources, "_ROWS_AT_A_TIME", 41):
        ours = ernie_jax.predict(tuned, inputs, all_scores=True)
    expected = pipeline(inputs, truncation=True, split_special_tokens=True)
    for prediction, scores in zip(ours, expected, strict=True):
        assert prediction["scores"] == pytest.approx(
            {s["label"]: s["score"] for s in scores}, abs=1e-4
        )


@pytest.mark.parametrize(("kind", "metric"), [("regression", "pearson"), ("ranking", "mrr")])
def test_a_pair_scorer_learns_and_loads_as_a_cross_encoder(reference, data, tmp_path, kind, metric):
    train, dev, rows = data(kind)
    # At FAST's rate, some seeds never leave chance.
    how = {"epochs": 10, "gin_bindings": FAST | {"LEARNING_RATE": 0.003}}
    scores = ernie_jax.finetune(reference, train, dev, tmp_path / "t", **how)
    assert scores[metric] > 0.95 and scores.get("rmse", 0) < 15
    ours = [prediction["score"] for prediction in ernie_jax.predict(tmp_path / "t", dev)]
    load(tmp_path / "t", tmp_path / "m", "SequenceClassification")
    pairs = [tuple(row.values())[1:3] for row in rows]
    np.testing.assert_allclose(CrossEncoder(str(tmp_path / "m")).predict(pairs), ours, 1e-4, 1e-5)
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "m"))
    found = pipeline([{"text": first, "text_pair": second} for first, second in pairs])
    np.testing.assert_allclose([one["score"] for one in found], ours, 1e-4, 1e-5)


@pytest.mark.mesh
def test_a_tagger_learns_and_finds_its_pipelines_entities(reference, data, tmp_path):
    train, dev, rows = data("tagging")
    settings = FAST | {"Layout.fsdp": 2, "Layout.tensor": 2}
    ernie_jax.finetune(reference, train, dev, tmp_path / "t", epochs=3, gin_bindings=settings)
    ours = ernie_jax.predict(tmp_path / "t", dev)
    assert [(p["tokens"], p["tags"]) for p in ours] == [(r["tokens"], r["tags"]) for r in rows]
    load(tmp_path / "t", tmp_path / "m", "TokenClassification")
    pipeline = transformers.pipeline("ner", str(tmp_path / "m"))
    raw = [prediction["text"] for prediction in ours]
    for text, *both in zip(raw, ours, ernie_jax.predict(tmp_path / "t", raw), strict=True):
        groups = pipeline(text, aggregation_strategy="first" if text.isascii() else "simple")
        found = [(e["entity_group"], text[e["start"] : e["end"]].strip()) for e in groups]
        for prediction in both:
            assert [(e["label"], e["text"]) for e in prediction["entities"]] == found


def test_a_reader_learns_and_answers_as_in_transformers(reference, data, tmp_path):
    train, dev, rows = data("answering")
    scores = ernie_jax.finetune(reference, train, dev, tmp_path / "t", epochs=3, gin_bindings=FAST)
    assert scores["exact_match"] > 0.95
    model, tokenizer = load(tmp_path / "t", tmp_path / "m", "QuestionAnswering", "bert")
    whole = 0
    for row, ours in zip(rows, ernie_jax.predict(tmp_path / "t", dev), strict=True):
        inputs = tokenizer(row["question"], row["context"], return_tensors="pt")
        if inputs["input_ids"].shape[1] <= FAST["SEQ_LEN"]:
            with torch.no_grad():
                start, end = (logits[0].softmax(0) for logits in model(**inputs).values())
            assert ours["score"] == pytest.approx(float(start.max() * end.max()), abs=1e-4)
            assert ours["end"] == inputs.token_to_chars(int(end.argmax())).end
            whole += 1
    assert 5 < whole < 35


def test_a_roberta_is_tuned_and_exported_as_one(documents, classifier, tmp_path):
    _, train, dev, rows = classifier
    make_model("roberta", tmp_path, documents)
    ernie_jax.finetune(tmp_path, train, dev, tmp_path / "t", gin_bindings={"TRAIN_STEPS": 2})
    assert len(metrics(tmp_path / "t")) == 2
    load(tmp_path / "t", tmp_path / "m", "SequenceClassification", "roberta")
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "m"))
    expected = [one["score"] for one in pipeline([row["text"] for row in rows])]
    ours = [one["score"] for one in ernie_jax.predict(tmp_path / "t", dev)]
    np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["classification", "ranking", "tagging", "answering"])
def test_a_packed_batch_has_transformers_loss_and_gradient(reference, data, tmp_path, kind):
    train, dev, _ = data(kind)
    settings = FAST | {"TRAIN_STEPS": 1, "EncoderConfig.dropout": 0.0, "LEARNING_RATE": 0.0}
    with mock.patch.object(batching, "to_batch", wraps=batching.to_batch) as place:
        ernie_jax.finetune(reference, train, dev, tmp_path / "t", gin_bindings=settings)
    windows, rows = place.call_args_list[0].args[:2]
    task = {"tagging": "TokenClassification", "answering": "QuestionAnswering"}
    model, _ = load(tmp_path / "t", tmp_path / "m", task.get(kind, "SequenceClassification"))
    losses, weights = [], []
    for window in (windows[number] for row in rows for number in row):
        ids, label = torch.tensor([window.tokens]), torch.tensor([window.label])
        labels = {"labels": label.where(label >= 0, -100)}
        if kind == "ranking":
            labels = {"labels": label[None].float()}
        if kind == "answering":
            labels = {"start_positions": label[:, 0], "end_positions": label[:, 1]}
        types = (torch.arange(ids.shape[1]) >= window.first_length).long()[None]
        losses.append(model(ids, token_type_ids=types, **labels).loss)
        weights.append(int((label >= 0).sum()) if kind == "tagging" else 1)
    loss = sum(one * weight for one, weight in zip(losses, weights, strict=True)) / sum(weights)
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1e9)
    (ours,) = metrics(tmp_path / "t")
    assert (ours["loss"], ours["gradient_norm"]) == pytest.approx((loss.item(), norm.item()), 1e-4)


def test_a_stopped_tuning_resumes_to_the_same_weights(reference, classifier, tmp_path):
    tuned, train, dev, _ = classifier

    def stopping(metrics):
        if metrics["step"] in (3, 33):
            os.kill(os.getpid(), signal.SIGTERM)

    def tune(*callbacks, **changes):
        return ernie_jax.finetune(
            reference,
            train,
            dev,
            tmp_path,
            epochs=4,
            callbacks=callbacks,
            gin_bindings=FAST | changes,
        )

    pytest.raises(Stopped, tune, stopping)
    with pytest.raises(UserError, match="has not finished an epoch"):
        ernie_jax.predict(tmp_path, dev)
    pytest.raises(Stopped, tune, stopping)
    assert not (tmp_path / "eval.json").exists()
    with pytest.raises(UserError, match="another.*learning_rate"):
        tune(LEARNING_RATE=0.1)
    assert tune() == tune() == json.loads((tuned / "eval.json").read_text())
    assert [m["loss"] for m in metrics(tmp_path)] == [m["loss"] for m in metrics(tuned)]
    assert same(*(read_item(RunFolder(run).checkpoint(None)) for run in (tmp_path, tuned)))
    assert len(RunFolder(tmp_path).steps()) == 1


def test_the_best_epoch_is_kept_and_not_the_last(reference, classifier, tmp_path):
    _, train, dev, rows = classifier
    score, seen = Tuning._score, []

    def declining(self, weights):
        seen.append({name: np.array(weight) for name, weight in weights.items()})
        return score(self, weights) | {"accuracy": [0.5, 0.9, 0.7][len(seen) - 1]}

    with mock.patch.object(Tuning, "_score", declining):
        scores = ernie_jax.finetune(reference, train, dev, tmp_path, epochs=3, gin_bindings=FAST)
    kept = read_item(RunFolder(tmp_path).checkpoint(None))
    assert scores["accuracy"] == 0.9 and same(kept, seen[1]) and not same(kept, seen[2])


def test_the_commands_on_one_device_give_the_losses_of_eight(reference, classifier, tmp_path):
    tuned, train, dev, rows = classifier
    flags = [f"--gin.{name}={value}" for name, value in FAST.items()]
    known = {row["text"] for row in rows}
    copies = sum(json.loads(line)["text"] in known for line in train.read_text().splitlines())
    flags += ["--train", train, "--dev", dev, "--out", out := tmp_path / "t", "--epochs", 4]
    result = texts.run("finetune", reference, *flags)
    counts = f"{copies} training row(s) that the dev", f"{400 - copies} examples, 0 truncated"
    for said in ("classification", "text -> label", *counts):
        assert said in result.stdout, result.stderr
    with devices.using(8):
        ernie_jax.finetune(reference, train, dev, tmp_path / "8", epochs=4, gin_bindings=FAST)
    losses = ([m["loss"] for m in metrics(run)[:20]] for run in (out, tmp_path / "8"))
    np.testing.assert_allclose(*losses, rtol=1e-3)
    (tmp_path / "a.txt").write_text(
        "".join(row["text"] + "\n" for row in rows) + "x " * 99, "utf-8"
    )
    result = texts.run("predict", out, tmp_path / "a.txt", "--keep", "text")
    assert json.loads(result.stdout.splitlines()[0])["text"] == rows[0]["text"]
    printed = [json.loads(line)["label"] for line in result.stdout.splitlines()]
    assert printed[:-1] == [p["label"] for p in ernie_jax.predict(tuned, dev)]
    assert "1 row(s) were truncated to fit SEQ_LEN = 48" in result.stderr


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_embeddings_are_those_of_the_exported_model(reference, classifier, tmp_path, pooling):
    _, _, dev, rows = classifier
    ernie_jax.embed(reference, dev, tmp_path / "v.npy", pooling=pooling)
    ours = np.load(tmp_path / "v.npy")
    model = SentenceTransformer(str(ernie_jax.export(reference, tmp_path / "m")))
    inputs = [row["text"] for row in rows]
    firsts = [states[0] for states in model.encode(inputs, output_value="token_embeddings")]
    np.testing.assert_allclose(
        ours, model.encode(inputs) if pooling == "mean" else firsts, atol=1e-4
    )
    assert ours.dtype == np.float32


def test_every_row_has_its_result_and_its_own_columns(classifier, tmp_path, capsys):
    tuned, _, _, rows = classifier
    first, second = rows[0]["text"], rows[1]["text"]
    path = tmp_path / "a.csv"
    path.write_text(f"id,text,label\n007,{first},x\n8,,y\n,,\n9,{second},\n", "utf-8")
    with mock.patch.object(sources, "_ROWS_AT_A_TIME", 1):
        found = ernie_jax.predict(tuned, path, keep="label")
    assert "2 row(s) have no text" in capsys.readouterr().err
    one, two = (
        {k: p[k] for k in ("label", "score")} for p in ernie_jax.predict(tuned, [first, second])
    )
    null = {"label": None, "score": None}
    assert found == [
        pytest.approx({"row": 1, "id": "007", "input_label": "x", **one}, abs=1e-5),
        {"row": 2, "id": "8", "input_label": "y", **null},
        {"row": 3, "id": "", "input_label": "", **null},
        pytest.approx({"row": 4, "id": "9", "input_label": "", **two}, abs=1e-5),
    ]
    vectors = ernie_jax.embed(tuned, path)
    assert "2 row(s) have no text" in capsys.readouterr().err
    assert vectors.any(1).tolist() == [True, False, False, True]
    listed = ernie_jax.embed(tuned, [first, None, float("nan"), second])
    np.testing.assert_array_equal(vectors, listed)


def test_scores_on_the_training_file_are_called_so(reference, classifier, tmp_path, capsys):
    dev = classifier[2]
    scores = ernie_jax.finetune(reference, dev, dev, tmp_path, epochs=1, gin_bindings=FAST)
    said = capsys.readouterr().out
    assert "Epoch 1 (training scores)" in said and "left out" not in said
    assert json.loads((tmp_path / "eval.json").read_text()) == scores | {"training_scores": True}


def test_a_finished_job_that_is_damaged_is_no_success(reference, classifier, tmp_path):
    tuned, train, dev, _ = classifier
    out = shutil.copytree(tuned, tmp_path / "t")
    tune = partial(ernie_jax.finetune, reference, train, dev, out, epochs=4, gin_bindings=FAST)
    (out / "metrics.jsonl").write_text("")
    with pytest.raises(UserError, match="metrics.jsonl has lost its scores"):
        tune()
    stored = (RunFolder(out).checkpoint(None) / "parameters").rglob("d/*")
    largest = max(stored, key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    with pytest.raises(UserError, match="can be read.*remove that folder"):
        tune()
    shutil.rmtree(out / "checkpoints")
    assert tune() == json.loads((tuned / "eval.json").read_text())


def test_a_job_from_before_rows_were_left_out_resumes_with_them(reference, classifier, tmp_path):
    _, train, dev, _ = classifier
    tune = partial(ernie_jax.finetune, reference, train, dev, tmp_path, epochs=1, gin_bindings=FAST)
    with mock.patch.object(LabelledData, "without_dev", lambda task: task):
        scores = tune()
    manifest = json.loads((tmp_path / "run.json").read_text())
    del manifest["tuning"]["left_out"]
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    assert tune() == scores


def test_mistakes_are_refused_and_overwrite_nothing(reference, classifier, tmp_path):
    tuned, train, dev, _ = classifier
    for call, arguments, message in (
        (ernie_jax.finetune, (reference, train, dev, reference), "holds a pre-training run"),
        (ernie_jax.finetune, (reference, train, dev, train.parent), "is not empty"),
        (ernie_jax.finetune, (reference, train.parent, dev, tmp_path), "is a folder"),
        (ernie_jax.predict, (tuned, dev.with_name("dve.jsonl")), r"Did you mean dev.jsonl\?"),
        (ernie_jax.predict, (f"{tuned}x", dev), f"Did you mean {tuned.name}"),
        (ernie_jax.prepare, (dev.with_name("trian.jsonl"), tmp_path), "Did you mean train.jsonl"),
        (ernie_jax.predict, (reference, dev), "not made by finetune"),
        (ernie_jax.predict, (tuned, [("a", "b")]), "has 2 text"),
        (ernie_jax.embed, (reference, dev, train), "exists"),
        (ernie_jax.report, ([tuned], tmp_path / "r.html"), "made by finetune"),
    ):
        with pytest.raises(UserError, match=message):
            call(*arguments)
    assert not list(tmp_path.iterdir())
