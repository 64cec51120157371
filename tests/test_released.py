"""What the released version wrote still opens, and gives the results that it gave there."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.workflows.opening import open_model
from tests.train.test_run import metrics

RELEASED = Path(__file__).parent / "released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "released")


@pytest.mark.parametrize("name", ["run", "primed_run"])
def test_an_unfinished_run_resumes_with_the_same_command(released, name):
    def pretrain(**changes):
        files, bindings = EXPECTED[name]["gin_files"], EXPECTED["bindings"] | changes
        ernie_jax.pretrain(corpus, run, gin_files=files, gin_bindings=bindings)

    corpus, run = released / "corpus", released / name
    with pytest.raises(UserError, match="another seed"):
        pretrain(SEED=1)
    pretrain()
    losses = [line["loss"] for line in metrics(run)]
    np.testing.assert_allclose(losses, EXPECTED[name]["losses"], rtol=1e-5)
    assert (run / "run.json").read_bytes() == (RELEASED / name / "run.json").read_bytes()
    assert "24, finished" in ernie_jax.report(run, released / "page.html").read_text("utf-8")


def test_an_export_embeds_and_scores_as_it_did(released):
    vectors = ernie_jax.embed(released / "export", EXPECTED["texts"])
    np.testing.assert_allclose(vectors, EXPECTED["vectors"], atol=1e-5)
    bindings = {"Run.eval_batches": 1}
    scores = ernie_jax.evaluate(released / "export", released / "corpus", gin_bindings=bindings)
    losses = {name: score["loss"] for name, score in scores.items()}
    assert losses == pytest.approx(EXPECTED["scores"], 1e-5)


def test_an_export_and_its_run_agree_on_how_examples_were_made(released):
    run, export = (open_model(released / name).objectives for name in ("run", "export"))
    assert run.pop("knowledge_masking").items() >= export.pop("knowledge_masking").items()
    assert run == export and not run["sentence_distance"]["keep_junctions"]


@pytest.mark.parametrize("name", ["tuned", "prompt"])
def test_a_tuned_folder_predicts_as_it_did(released, name):
    model = released / "export" if name == "prompt" else None
    ours = ernie_jax.predict(released / name, EXPECTED["texts"], model=model, all_scores=True)
    assert [one["label"] for one in ours] == [one["label"] for one in EXPECTED[name]]
    for one, expected in zip(ours, EXPECTED[name], strict=True):
        assert one["scores"] == pytest.approx(expected["scores"], abs=1e-6)
