"""The package as a library: a loaded model, modules built by hand, and a user's own loop."""

import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
import transformers
from flax import nnx

import ernie_jax
from ernie_jax import Encoder, EncoderConfig, UserError
from ernie_jax.settings import gin_config
from ernie_jax.train.callbacks import Callback
from ernie_jax.train.storage.run_folder import RunFolder
from tests import texts
from tests.train.test_run import metrics

EXAMPLES, RELEASED = Path(__file__).parents[1] / "examples", Path(__file__).parent / "released"
TEXTS = ["The [MASK] of the carbon dioxide.", "[MASK] with Ada Lovelace", "北京[MASK]大。"]


def run_example(name, *arguments, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(EXAMPLES / name))


@pytest.fixture(params=["reference", "modern"])
def exported(request, tmp_path):
    """A run, loaded by us, and its export, loaded by transformers."""
    run = request.getfixturevalue(request.param)
    ernie_jax.export(run, tmp_path, quiet=True)
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path)
    return ernie_jax.load(run), theirs, transformers.AutoTokenizer.from_pretrained(tmp_path)


def test_a_loaded_model_fills_masks_and_encodes_as_transformers_does(exported):
    ours, theirs, tokenizer = exported
    expected = transformers.pipeline("fill-mask", theirs, tokenizer=tokenizer)(TEXTS, top_k=3)
    for found, wanted in zip(ours.fill_mask(TEXTS, top_k=3), expected, strict=True):
        for key in ("token", "token_str", "score"):
            assert [x[key] for x in found] == pytest.approx([x[key] for x in wanted], abs=1e-5)

    inputs = tokenizer(["of the", "that with"], ["the of that", "of"], padding=True)
    inputs = {name: np.array(ids) for name, ids in inputs.items()}
    with torch.no_grad():
        states = theirs.base_model(**jax.tree.map(torch.tensor, inputs)).last_hidden_state.numpy()
    real = inputs["attention_mask"] > 0
    np.testing.assert_allclose(ours.encoder(**inputs)[real], states[real], atol=1e-4)


def test_a_loaded_model_compiles_a_shape_once_and_agrees_with_the_commands(caplog):
    model, some = ernie_jax.load(RELEASED / "tuned"), ["of the", "", "with that of"]
    assert model.predict(some) == ernie_jax.predict(RELEASED / "tuned", some)
    np.testing.assert_array_equal(model.embed(some), ernie_jax.embed(RELEASED / "tuned", some))
    model.encoder.tokens[...] = 0 * model.encoder.tokens[...]
    with jax.log_compiles():
        assert model.predict("of the")[0] == pytest.approx(model.predict(some)[0])
        assert model.embed("of that").shape == model.embed(["of the"]).shape
    assert "Compiling" not in caplog.text
    with pytest.raises(UserError, match="no masked-LM head"):
        model.fill_mask(TEXTS)


def test_a_loaded_model_names_what_it_cannot_do(reference):
    model = ernie_jax.load(reference)
    for bad, message in (
        ("of", "has 0"),
        ("[MASK] [MASK]", "has 2"),
        ("of " * 600 + TEXTS[0], "limit"),
    ):
        with pytest.raises(UserError, match=f"Item 2 .*{message}"):
            model.fill_mask([TEXTS[0], bad])
    with pytest.raises(UserError, match="not made by finetune"):
        model.predict(["of"])


@pytest.mark.parametrize("block", ["ernie", "modern"])
def test_a_new_encoder_is_drawn_from_its_rngs(block):
    config = EncoderConfig(block, layers=1, width=32, heads=2, vocab_size=100, init_scale=0.05)
    first, same, other = (Encoder(config, rngs=nnx.Rngs(seed)) for seed in (0, 0, 1))
    layer, ids = first.layers[0], np.arange(8)[None]
    assert layer.query.kernel[...].std() == pytest.approx(0.05, rel=0.1)
    assert (layer.query.kernel[...] != layer.key.kernel[...]).all()
    assert (first.norm.scale[...] == 1).all()
    assert np.array_equal(first(ids), same(ids)) and not np.allclose(first(ids), other(ids))


def test_the_example_of_a_loaded_model(reference, monkeypatch):
    names = run_example("loaded_model.py", reference, monkeypatch=monkeypatch)
    np.testing.assert_allclose(names["states"].mean(1), names["vectors"][:1], atol=1e-5)


def test_the_example_of_a_users_own_loop_learns(corpus, monkeypatch, capsys):
    run_example("own_loop.py", corpus.folder, monkeypatch=monkeypatch)
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(losses) == 40 and np.mean(losses[-5:]) < 0.9 * np.mean(losses[:2])


def test_callbacks_get_the_logged_metrics_and_the_states_that_they_ask_for(corpus, tmp_path):
    class States(Callback):
        def needs_state(self, step):
            return step == 3

        def on_step(self, event):
            steps.extend([event.step] * bool(event.state))

    lines, steps, bindings = [], [], texts.BRIEF | {"TRAIN_STEPS": 12}
    callbacks = [States(), lambda metrics: metrics.clear(), lines.append]
    last = ernie_jax.pretrain(corpus, tmp_path, callbacks=callbacks, gin_bindings=bindings)
    assert [line["step"] for line in lines] == [*range(1, 13)] and steps == [3, 10, 12]
    assert lines[-1] == last and "eval" in last


def test_a_released_runs_gin_file_still_loads():
    assert "EncoderConfig.pieces" in (path := RELEASED / "run" / "config.gin").read_text()
    assert gin_config.load([path]).run.encoder.vocab_size == 30522


def test_a_failing_callback_loses_no_training(corpus, reference, tmp_path):
    class Norm(Callback):
        def on_step(self, event):
            event.metrics.update(norm=np.float32(2), eval="mine", loss=0)

    def pretrain(callbacks):
        return ernie_jax.pretrain(corpus, tmp_path, callbacks=callbacks, gin_bindings=texts.BRIEF)

    with pytest.raises(UserError, match="A callback is"):
        pretrain([Norm])
    with pytest.raises(ZeroDivisionError, match="Step 5 was saved"):
        pretrain([Norm(), lambda line: 1 / (line["step"] - 3)])
    assert RunFolder(tmp_path).steps() == [5]
    pretrain(Norm())
    lines = metrics(tmp_path)
    assert [line["loss"] for line in lines] == pytest.approx(
        [x["loss"] for x in metrics(reference)]
    )
    assert lines[0]["norm"] == 2 and "eval" not in lines[0]


def test_a_users_slips_change_no_result(reference, corpus):
    model = ernie_jax.load(reference)
    before = model.fill_mask(TEXTS)
    model.tokenizer.enable_padding(length=48)
    assert model.fill_mask(TEXTS) == before
    with pytest.raises(UserError, match="input_ids has 99999"):
        model.encoder([[2, 99_999]])
    batches = ernie_jax.batches(corpus, gin_bindings=texts.BRIEF)
    assert len(list(batches)) == 60
    with pytest.raises(UserError, match="from 1 to 60"):
        batches.batch(0)
