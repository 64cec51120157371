"""Starting from transformers' models, and scoring them."""

import json
import os
import shutil
from functools import partial
from unittest import mock

import jax
import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers

import ernie_jax
from ernie_jax import UserError
from ernie_jax.corpus.tokenize.pretrained import load_vocabulary
from ernie_jax.data.schema import UNSCORED, Batch
from ernie_jax.data.stream import Stream
from ernie_jax.io.model_files import ModelFiles
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.settings.arguments import PretrainArguments
from ernie_jax.settings.pretraining import ResolvedRun
from ernie_jax.tasks.catalog import task_named
from ernie_jax.train import mesh, warm_start
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.pretraining import pretrainer
from ernie_jax.workflows.opening import open_model

SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 40,
}
QUIET = {"Run.use_seqio": False}


def make_model(kind, folder, documents):
    """Random weights, saved as before tokenizer.json; large, so that every one matters."""
    text = [document.text for document in documents[:40]]
    if kind == "roberta":
        tokenizer = tokenizers.ByteLevelBPETokenizer()
        specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        tokenizer.train_from_iterator(text, 400, special_tokens=specials, show_progress=False)
    else:
        tokenizer = tokenizers.BertWordPieceTokenizer()
        tokenizer.train_from_iterator(text, 400, show_progress=False)
    tokenizer.save_model(str(folder))
    own = {"roberta": {"type_vocab_size": 1}, "ernie": {"use_task_id": True, "hidden_act": "relu"}}
    own["electra"] = {"embedding_size": 16}
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=tokenizer.get_vocab_size(),
        max_position_embeddings=66,
        **SHAPE,
        **own.get(kind, {}),
    )
    torch.manual_seed(0)
    head = "PreTraining" if kind == "electra" else "MaskedLM"
    model = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    model.save_pretrained(folder)
    return model


@pytest.fixture(scope="module")
def models(documents, text_file, tmp_path_factory):
    made = {}
    for kind in ("bert", "ernie", "roberta"):
        folder = tmp_path_factory.mktemp(kind)
        model = make_model(kind, folder, documents)
        out = tmp_path_factory.mktemp("corpus")
        made[kind] = model, folder, ernie_jax.prepare(text_file, out, tokenizer=folder, limit=40)
    return made


def their_logits(model, ids, **more):
    with torch.no_grad():
        tensors = {name: torch.tensor(value) for name, value in more.items()}
        return model(torch.tensor(ids), **tensors).logits.numpy()


@pytest.mark.parametrize("kind", ["bert", "ernie", "roberta"])
def test_every_task_starts_with_the_models_own_outputs(models, kind):
    model, folder, corpus = models[kind]
    request = PretrainArguments.parse(
        corpus, open_model(folder), (), ["schedules/default.gin"], QUIET
    )
    order = ResolvedRun.new(request, Hardware.find())
    plan = order.curriculum
    assert plan.run.seq_len == (64 if kind == "roberta" else 66) and len(plan.tasks) > 4
    trainer = pretrainer(plan.run, plan.heads, Hardware.find(), mesh.make_mesh((1, 1, 1)))
    weights = warm_start.weights_for(
        request.init, trainer.abstract.parameters, trainer.heads, list(plan.tasks)
    )
    weights = {
        n: weights.get(n, np.zeros(s.shape, "f4")) for n, s in trainer.model_def.shapes.items()
    }

    tasks, length = np.arange(len(plan.tasks)), plan.run.seq_len
    ids = np.random.default_rng(0).integers(5, model.config.vocab_size, (len(tasks), length))
    positions = np.arange(length) + 0 * ids
    parts = positions * 3 // length

    @jax.jit
    def logits(weights):
        ours = trainer.model_def.bind(weights)
        states = ours.encode(Batch(ids, positions, parts, 1 + 0 * ids, tasks, tasks, {}), Backend())
        return ours.heads["knowledge_masking"](states, ours.encoder.tokens[...])

    theirs = their_logits(
        model, ids, token_type_ids=parts.clip(0, model.config.type_vocab_size - 1)
    )
    assert np.abs(logits(weights)[..., : theirs.shape[-1]] - theirs).max() < 1e-4


def test_roberta_is_adapted_scored_and_exported_as_roberta(models, tmp_path):
    model, folder, corpus = models["roberta"]
    bindings = QUIET | {"TRAIN_STEPS": 30, "BATCH_SIZE": 8, "LEARNING_RATE": 0.02}
    ernie_jax.pretrain(corpus, tmp_path / "run", init=folder, gin_bindings=bindings)
    ernie_jax.export(tmp_path / "run", tmp_path / "model")
    score = partial(ernie_jax.evaluate, corpus=corpus)
    before, after, exported = map(score, (folder, tmp_path / "run", tmp_path / "model"))
    assert list(before) == ["knowledge_masking", "token_masking"]
    for name in before:
        assert exported[name] == pytest.approx(after[name], 1e-5)
        assert before[name]["targets"] == after[name]["targets"]
        assert after[name]["loss"] < before[name]["loss"] - 0.5

    # transformers gives the same scores, example by example.
    adapted = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "model")
    assert type(adapted).__name__ == "RobertaForMaskedLM"
    stream = Stream(task_named("token_masking"), corpus, 64, 0, "validation")
    examples = [example for rows in stream.one_pass(32) for example in rows.examples()]
    for theirs, scores in ((model, before), (adapted, after)):
        losses = []
        for tokens, _, labels in examples:
            hidden = torch.tensor(labels["token_masking"]).long()
            logits = torch.tensor(their_logits(theirs, tokens[None]))[0]
            loss = torch.nn.functional.cross_entropy(
                logits, hidden, ignore_index=UNSCORED, reduction="none"
            )
            losses += loss[hidden != UNSCORED].tolist()
        assert np.mean(losses) == pytest.approx(scores["token_masking"]["loss"], 1e-4)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    first, _, *rest = ids = tokenizer.encode("the of.", add_special_tokens=False)
    hidden = tokenizer.encode("the <mask>.", add_special_tokens=False)
    assert hidden == [first, tokenizer.mask_token_id, *rest] and ids == corpus.vocabulary.encode(
        " the of."
    )
    first_line = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[0])
    assert first_line["eval_before"]["knowledge_masking"] == pytest.approx(
        before["knowledge_masking"], 1e-5
    )
    assert len(transformers.pipeline("fill-mask", str(tmp_path / "model"))("Ada <mask>.")) == 5
    with pytest.raises(UserError, match="another init"):
        ernie_jax.pretrain(corpus, tmp_path / "run", init=tmp_path / "model", gin_bindings=bindings)


def test_an_old_folder_gives_the_same_model(models, tmp_path):
    model, folder, corpus = models["bert"]
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weight
        for name, weight in model.state_dict().items()
    }
    torch.save(old, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    config = json.loads((folder / "config.json").read_text())
    del config["model_type"]
    (tmp_path / "bert_config.json").write_text(json.dumps(config))
    (tmp_path / "vocab.txt").write_bytes(
        (folder / "vocab.txt").read_bytes().replace(b"\n", b"\r\n")
    )
    start = open_model(tmp_path)
    assert start.checksum == open_model(folder).checksum
    assert start.vocabulary.encodes_as(corpus.vocabulary)

    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path / "new")
    assert load_vocabulary(ModelFiles(tmp_path / "new")).encodes_as(corpus.vocabulary)

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Trap()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match="more than weights"):
        open_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_bare_encoder_in_bfloat16_gets_a_new_head(models, tmp_path):
    model, folder, corpus = models["bert"]
    for name in ("config.json", "vocab.txt"):
        (tmp_path / name).write_bytes((folder / name).read_bytes())
    bare = {name: weight.bfloat16() for name, weight in model.bert.state_dict().items()}
    safetensors.torch.save_file(bare, tmp_path / "model.safetensors")
    ours = open_model(tmp_path)
    expected = bare["encoder.layer.0.intermediate.dense.weight"].float().T
    assert (
        np.array_equal(ours.parameters["encoder.layers.0.up.kernel"], expected) and not ours.heads
    )
    with pytest.raises(UserError, match="no masked-LM head"):
        ernie_jax.evaluate(tmp_path, corpus)


def test_a_folder_is_read_as_transformers_reads_it_or_refused(models, tmp_path):
    model, folder, _ = models["bert"]
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "added_tokens.json").write_text(json.dumps({"covid": model.config.vocab_size}))
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    expected = theirs.encode("The covid", add_special_tokens=False)
    assert load_vocabulary(ModelFiles(tmp_path)).encode("The covid") == expected
    with pytest.raises(UserError, match="more pieces than its embeddings"):
        open_model(tmp_path)
    (tmp_path / "added_tokens.json").unlink()
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    weights["cls.predictions.decoder.weight"] = model.cls.predictions.decoder.weight.detach() + 1
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="output layer differs"):
        open_model(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(UserError, match="BertJapaneseTokenizer"):
        open_model(tmp_path)


def test_every_head_is_scored_under_its_own_task_from_a_run_or_an_export(
    corpus, reference, tmp_path
):
    ernie_jax.export(reference, tmp_path, format="bert")
    run, exported = (open_model(place) for place in (reference, tmp_path))
    assert run.tasks == exported.tasks and run.objectives == exported.objectives
    sums = [
        m.parameters["encoder.tasks"][:2] + m.parameters["encoder.sentences"][0]
        for m in (run, exported)
    ]
    np.testing.assert_allclose(*sums, atol=1e-7)
    stop = mock.patch.object(warm_start, "weights_for", side_effect=KeyboardInterrupt)
    with stop as fitting, pytest.raises(KeyboardInterrupt):
        ernie_jax.evaluate(tmp_path, corpus)
    assert fitting.call_args.args[3] == ["", "", run.tasks[1], run.tasks[1]]


def test_what_does_not_suit_the_model_is_refused(models, corpus, tmp_path):
    _, folder, own = models["bert"]
    for text, options, message in (
        (corpus, {}, f"ernie-jax prepare YOUR_TEXT --tokenizer {folder} --out"),
        (own, {"gin_files": ["models/tiny.gin"]}, "layers 2, but"),
        (own, {"gin_bindings": ["SEQ_LEN=128"]}, "has 66 positions"),
        (own, {"add_tasks": ["capitalization"]}, "extends a pre-training run"),
        (own, {"init": "absent"}, "no such folder"),
        (own, {"init": own.folder}, "neither a run nor a model"),
    ):
        with pytest.raises(UserError, match=message):
            ernie_jax.pretrain(text, tmp_path / "run", **{"init": folder} | options)
    assert not list(tmp_path.iterdir())
