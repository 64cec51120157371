"""The modern block against transformers' ModernBERT, in both directions."""

import json
import random
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
import transformers

import ernie_jax
from ernie_jax import UserError
from ernie_jax.adapt import forward
from ernie_jax.data.schema import Batch
from ernie_jax.hub import export as hub
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.train import warm_start
from ernie_jax.train.trainer import define_model
from ernie_jax.workflows.opening import open_model
from tests import texts

PUBLIC = "answerdotai/ModernBERT-base"
LONG = " ".join(random.Random(0).choices(texts.WORDS, k=600))
TEXTS = ["However, the Bank of Norway", "学生喜欢图书馆。", LONG]
BEYOND_512 = {"SEQ_LEN": 600}


def make_modernbert(folder, vocabulary, cls=transformers.ModernBertForMaskedLM, **settings):
    """Random weights; large, so that every one matters."""
    shape = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 40}
    shape |= {"num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 8}
    shape |= {f"{role}_token_id": 0 for role in ("pad", "cls", "sep", "bos", "eos")}
    config = transformers.ModernBertConfig(vocab_size=len(vocabulary.pieces), **shape | settings)
    torch.manual_seed(0)
    model = cls(config).eval()
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, mean="norm" in name, std=0.2)
    model.save_pretrained(folder)
    vocabulary.save(folder, token_types=False)
    return model


def load(folder, task):
    (name,) = json.loads((folder / "config.json").read_text())["architectures"]
    auto = getattr(transformers, f"AutoModelFor{task}")
    model, report = auto.from_pretrained(folder, output_loading_info=True)
    assert name == type(model).__name__ == f"ModernBertFor{task}" and not any(report.values())
    return model.eval().requires_grad_(False), transformers.AutoTokenizer.from_pretrained(folder)


def unpacked(ids):
    """In two parts, which this block must not tell apart."""
    positions, zeros = np.indices(ids.shape)[1], np.zeros(len(ids), int)
    return Batch(ids, positions, 1 * (positions > 9), 1 + 0 * ids, zeros, zeros, {})


def log_probabilities(trained, ids, task=""):
    """Ours. A task that the model lacks is its default one."""
    heads = [head for head in trained.heads if head.name == trained.masking_head]
    model_def = define_model(trained.encoder, heads)
    weights = warm_start.weights_for(trained, model_def.shapes, heads, [task])

    @jax.jit
    def compute(weights):
        model = model_def.bind(weights)
        states = model.encode(unpacked(ids), Backend())
        return jax.nn.log_softmax(model.heads[heads[0].name](states, model.encoder.tokens[...]))

    return np.array(compute(weights))[..., : trained.encoder.vocab_size]


def difference(trained, theirs, task=""):
    """In a row beyond both the window and 512 tokens."""
    ids = np.random.default_rng(0).integers(5, trained.encoder.vocab_size, (1, 600))
    with torch.no_grad():
        expected = theirs(torch.tensor(ids)).logits.log_softmax(-1).numpy()
    return np.abs(log_probabilities(trained, ids, task) - expected).max()


def mean_states(model, ids):
    with torch.no_grad():
        return np.stack([model(torch.tensor([one])).last_hidden_state[0].mean(0) for one in ids])


def test_a_run_is_exported_with_its_masking_tasks_embedding(modern, tmp_path):
    model, tokenizer = load(ernie_jax.export(modern, tmp_path), "MaskedLM")
    trained = open_model(modern)
    assert difference(trained, model) < 1e-4 < difference(trained, model, trained.tasks[1])
    assert "token_type_ids" not in tokenizer("Ada", "Lovelace")
    assert len(transformers.pipeline("fill-mask", str(tmp_path))("Ada [MASK].")) == 5
    for format in ("bert", "ernie"):
        with pytest.raises(UserError, match="Use --format modernbert"):
            ernie_jax.export(modern, tmp_path / format, format=format)


@pytest.mark.parametrize("activation", ["gelu", "gelu_pytorch_tanh"])
def test_every_weight_is_mapped_and_comes_back(modern, tmp_path, activation):
    """With large random weights, since a young model's are much alike."""
    trained, rng = open_model(modern), np.random.default_rng(0)
    weights = {
        name: rng.normal(name.endswith("scale"), 0.2, weight.shape).astype("f4")
        for name, weight in trained.parameters.items()
    }
    shape = {"activation": activation, "rotary_base": 300.0, "local_rotary_base": 20.0}
    encoder = replace(trained.encoder, **shape)
    trained = replace(trained, encoder=encoder, parameters=weights, default_task=1)
    hub.write(trained, tmp_path, "modernbert")
    assert difference(trained, load(tmp_path, "MaskedLM")[0]) < 1e-4

    back = open_model(tmp_path)
    assert back.encoder == replace(encoder, primed=False) and back.tasks == trained.tasks[::-1]
    assert {(h.name, h.classes, h.parts) for h in back.heads} == {
        (h.name, h.classes, h.parts) for h in trained.heads
    }
    for name in weights.keys() - {"encoder.tokens", "encoder.tasks"}:
        np.testing.assert_array_equal(
            back.parameters[name], weights[name][: encoder.vocab_size], name
        )
    tokens, tasks = (back.parameters[f"encoder.{table}"] for table in ("tokens", "tasks"))
    sums = weights["encoder.tokens"][: encoder.vocab_size] + weights["encoder.tasks"][[1, 0], None]
    np.testing.assert_allclose(tokens + tasks[:2, None], sums, atol=1e-6)


def test_an_export_scores_as_its_run(modern, corpus, tmp_path):
    bindings = {"SEQ_LEN": 32, "BATCH_SIZE": 8, "Run.eval_batches": 1}
    ours, exported = (
        ernie_jax.evaluate(model, corpus, gin_bindings=bindings)
        for model in (modern, ernie_jax.export(modern, tmp_path))
    )
    assert len(ours) == 4 and exported == {n: pytest.approx(s, 1e-4) for n, s in ours.items()}


def test_a_run_without_masking_is_exported_as_a_bare_encoder(modern, tmp_path):
    trained = open_model(modern).with_only_head(None, "output")
    hub.write(trained, tmp_path, "modernbert")
    model, report = transformers.AutoModel.from_pretrained(tmp_path, output_loading_info=True)
    assert model.config.architectures == ["ModernBertModel"] and not any(report.values())
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS, truncation=True).input_ids
    assert np.abs(ernie_jax.embed(modern, TEXTS) - mean_states(model, ids)).max() < 1e-4


def tuned(model, rows, folder, task):
    path = folder / "rows.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    bindings = {"TRAIN_STEPS": 3, "LEARNING_RATE": 0.01} | BEYOND_512
    ernie_jax.finetune(model, path, path, folder / "tuned", gin_bindings=bindings)
    return folder / "tuned", *load(ernie_jax.export(folder / "tuned", folder / "model"), task)


def test_a_regressor_of_pairs(modern, tmp_path):
    rows = [{"sentence1": w, "sentence2": "of", "score": n / 7} for n, w in enumerate(texts.WORDS)]
    folder, model, tokenizer = tuned(modern, rows[:30], tmp_path, "SequenceClassification")
    pairs = [("Ada", text) for text in TEXTS]
    expected = model(**tokenizer(pairs, truncation=True, padding=True, return_tensors="pt")).logits
    ours = [prediction["score"] for prediction in ernie_jax.predict(folder, pairs)]
    np.testing.assert_allclose(ours, expected[:, 0], atol=1e-4)


@pytest.mark.parametrize("task", ["TokenClassification", "QuestionAnswering"])
def test_a_tagger_and_an_answerer(modern, tmp_path, task):
    rows = [
        {"tokens": words, "tags": ["B-x", "O", "B-y", "O"]}
        if task == "TokenClassification"
        else {"question": "of", "context": " ".join(words), "answers": [words[2]]}
        for words in (texts.WORDS[n : n + 4] for n in range(0, 32, 4))
    ]
    folder, model, tokenizer = tuned(modern, rows, tmp_path, task)
    trained, ids = open_model(folder), tokenizer("of", LONG, truncation=True).input_ids
    ours = define_model(trained.encoder, trained.heads).bind(trained.parameters)
    logits = jax.jit(lambda: forward.logits(ours, unpacked(np.array([ids])), Backend()))()
    expected = torch.stack([*model(torch.tensor([ids])).values()], -1).reshape(logits.shape)
    assert len(ids) == 600 and np.abs(logits - expected.numpy()).max() < 1e-4


@pytest.fixture(scope="module")
def theirs(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("modernbert")
    return make_modernbert(folder, corpus.vocabulary, local_rope_theta=50.0), folder


def test_pretraining_starts_from_their_outputs_and_exports_their_format(theirs, corpus, tmp_path):
    model, folder = theirs
    assert difference(open_model(folder), model) < 1e-4
    bindings = {"TRAIN_STEPS": 2, "LEARNING_RATE": 0.0, "BATCH_SIZE": 8, "SEQ_LEN": 32}
    bindings |= {"Run.use_seqio": False, "Run.eval_batches": 0}
    ernie_jax.pretrain(corpus, tmp_path / "run", init=folder, gin_bindings=bindings)
    again, _ = load(ernie_jax.export(tmp_path / "run", tmp_path / "model"), "MaskedLM")
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    for key in ("layer_types", "rope_parameters", "local_attention", "norm_eps"):
        assert getattr(again.config, key) == getattr(model.config, key)


def test_a_classifier_from_their_model(theirs, tmp_path):
    rows = [{"text": word, "label": "abc"[n % 3]} for n, word in enumerate(texts.WORDS[:9])]
    folder, model, tokenizer = tuned(theirs[1], rows, tmp_path, "SequenceClassification")
    inputs = tokenizer(TEXTS, truncation=True, padding=True, return_tensors="pt")
    assert inputs.input_ids.shape[1] == 600
    ours = [list(p["scores"].values()) for p in ernie_jax.predict(folder, TEXTS, all_scores=True)]
    np.testing.assert_allclose(ours, model(**inputs).logits.softmax(-1), atol=1e-4)


def test_a_bare_encoder_with_biases_is_embedded(corpus, tmp_path):
    settings = {"attention_bias": True, "num_hidden_layers": 2, "local_attention": 9}
    model = make_modernbert(tmp_path, corpus.vocabulary, transformers.ModernBertModel, **settings)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    expected = mean_states(model, tokenizer(TEXTS, truncation=True, max_length=600).input_ids)
    ours = ernie_jax.embed(tmp_path, TEXTS, gin_bindings=BEYOND_512)
    assert np.abs(ours - expected).max() < 1e-4


def test_the_public_model_has_its_own_ids_and_outputs():
    trained = open_model(PUBLIC)
    tokenizer = transformers.AutoTokenizer.from_pretrained(PUBLIC)
    for text in ("The capital of France is Paris.", "  Café\tnaïve\n\n    x = 1", "学生 😀"):
        assert trained.vocabulary.tokenizer.encode(text).ids == tokenizer.encode(text)
    text = (
        "The capital of France is [MASK]. " + "It lies on a river, and many people visit it. " * 6
    )
    ids = np.array([tokenizer.encode(text)])
    assert ids.shape[1] > trained.encoder.window + 10
    with torch.no_grad():
        model = transformers.AutoModelForMaskedLM.from_pretrained(PUBLIC)
        expected = model(torch.tensor(ids)).logits.log_softmax(-1).numpy()
    ours = log_probabilities(trained, ids)
    assert tokenizer.decode(ours[0, ids[0] == tokenizer.mask_token_id].argmax()) == " Paris"
    assert np.abs(np.exp(ours) - np.exp(expected)).max() < 1e-4
    # Over 22 layers, float32 leaves transformers itself up to 1e-3 from its float64 result.
    assert np.abs(ours - expected).mean() < 1e-4 and np.abs(ours - expected).max() < 5e-3
