"""The model card, as the Hub's own parser reads it."""

import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import ModelCard

import ernie_jax
from ernie_jax import UserError
from ernie_jax.corpus.store import Corpus

EXAMPLES, RELEASED = Path(__file__).parents[2] / "examples", Path(__file__).parents[1] / "released"
BASE = "some-owner/some-model"


def card_of(run, out, **options):
    return ModelCard.load(ernie_jax.export(run, out, quiet=True, **options) / "README.md")


def scored_steps(run):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line["eval"] for line in lines if "eval" in line}


def run_snippet(card, folder):
    names = {}
    exec(
        re.search(r"```python\n(.*?)```", card.text, re.S)[1].replace("OWNER/MODEL", folder), names
    )
    return names


def test_a_card_describes_the_run_whose_corpus_is_gone(tmp_path, monkeypatch):
    corpus, run = shutil.copytree(RELEASED / "corpus", tmp_path / "my_corpus"), tmp_path / "my_run"
    bindings = {"TRAIN_STEPS": 4, "BATCH_SIZE": 4, "SEQ_LEN": 32, "Run.use_seqio": False}
    bindings |= {"CHECKPOINT_EVERY": 2, "EVAL_EVERY": 2, "Run.eval_batches": 1}
    bindings |= {"Schedule.tasks": ["knowledge_masking"]}

    def download(name, file):
        if not (path := RELEASED / "export" / file).exists():
            raise huggingface_hub.errors.EntryNotFoundError(file)
        return path

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    ernie_jax.pretrain(corpus, run, init=BASE, gin_bindings=bindings, quiet=True)
    ernie_jax.pretrain(corpus, run, init=RELEASED / "export", gin_bindings=bindings, quiet=True)
    counts = Corpus(corpus).counts["train"]
    shutil.rmtree(corpus)

    card = card_of(run, tmp_path / "my_model", step=2)
    assert card.data.to_dict() == {
        "library_name": "transformers",
        "pipeline_tag": "fill-mask",
        "base_model": BASE,
        "language": ["en"],
        "tags": ["ernie-jax", "ernie"],
    }
    assert f"| {counts['documents']:,} | {counts['tokens']:,} | 100% |" in card.text
    assert "| Steps | 2 of 4 planned |" in card.text and "| `knowledge_masking` | 2 |" in card.text
    losses = {step: s["knowledge_masking"]["loss"] for step, s in scored_steps(run).items()}
    assert [step for step, loss in losses.items() if f"| {loss:.3f} |" in card.text] == [2]
    assert "my_" not in card.content and str(tmp_path) not in card.content
    assert run_snippet(card, str(tmp_path / "my_model"))["outputs"].logits.shape[-1] == 400

    rows = [f"secret {word} {n}\tsecret_{word}\n" for n in range(8) for word in ("of", "the")]
    for name, part in (("my_train.tsv", rows[:12]), ("my_dev.tsv", rows[12:])):
        (tmp_path / name).write_text("secret_text\tlabel\n" + "".join(part))
    files, tuned = (tmp_path / "my_train.tsv", tmp_path / "my_dev.tsv"), tmp_path / "my_tuned"
    scores = ernie_jax.finetune(run, *files, tuned, text_field="secret_text", epochs=2, quiet=True)
    card = card_of(tuned, tmp_path / "my_classifier")
    assert (card.data.pipeline_tag, card.data.base_model) == ("text-classification", BASE)
    assert "tuned on 12 examples, and scored on 4" in card.text
    assert f"| `accuracy` | {scores['accuracy']:.4f} |" in card.text
    assert not re.search("secret|my_", card.content)
    assert run_snippet(card, str(tmp_path / "my_classifier"))["outputs"].logits.shape == (1, 2)


@pytest.mark.parametrize("removed", ["metrics.jsonl", "eval.json"])
def test_a_released_tuned_folder_needs_only_one_record_of_its_scores(removed, tmp_path):
    tuned = shutil.copytree(RELEASED / "tuned", tmp_path / "tuned")
    (tuned / removed).unlink()
    card = card_of(tuned, tmp_path / "model")
    assert "| `accuracy` | 0.5000 |" in card.text and "the dev set" in card.text
    assert card.data.base_model is None and "did not record the size" in card.text


def test_scores_on_the_training_examples_are_called_that(tmp_path):
    tuned = shutil.copytree(RELEASED / "tuned", tmp_path / "tuned")
    (tuned / "eval.json").write_text(json.dumps({"accuracy": 1.0, "training_scores": True}))
    text = card_of(tuned, tmp_path / "model").text
    assert "on the training examples" in text and "training_scores" not in text


@pytest.mark.parametrize("log", [None, '{"step": 8, "eval": {"a\n'])
def test_a_released_run_exports_without_a_readable_log(log, tmp_path):
    run = shutil.copytree(RELEASED / "run", tmp_path / "run")
    (run / "metrics.jsonl").unlink()
    if log:
        (run / "metrics.jsonl").write_text(log)
    card = card_of(run, tmp_path / "model", format="electra")
    assert card.data.pipeline_tag == "feature-extraction"
    assert "no held-out scores for step 8" in card.text and "from scratch" in card.text
    assert run_snippet(card, str(tmp_path / "model"))["outputs"].last_hidden_state.shape[-1] == 16


def test_a_path_is_not_taken_for_a_base_model(tmp_path):
    run = shutil.copytree(RELEASED / "run", tmp_path / "run")
    (run / "provenance.json").write_text(json.dumps({"version": 1, "base_model": "/home/a/b"}))
    with pytest.raises(UserError, match=r"provenance.json cannot be used.*base_model"):
        ernie_jax.export(run, tmp_path / "model")


def test_the_example_prints_the_upload_command(tmp_path, monkeypatch, capsys):
    out = tmp_path / "model"
    monkeypatch.setattr(sys, "argv", ["publish.py", str(RELEASED / "run"), str(out), "me/mine"])
    runpy.run_path(str(EXAMPLES / "publish.py"))
    assert capsys.readouterr().out.endswith(f"hf upload me/mine {out}\n")
    assert 'name = "me/mine"' in ModelCard.load(out / "README.md").text
