"""An exported model is the trained model."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import ernie_jax
from ernie_jax import UserError
from ernie_jax.data.schema import Batch
from ernie_jax.hub import export as hub
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.train.storage.saved_model import read_model
from ernie_jax.train.trainer import define_model
from tests.train.test_run import SMALL

PAIRS = ["However, the Bank of Norway", "学生喜欢图书馆。"], ["carbon [MASK] 😀", "Ada"]


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    tasks = {"sentence_distance": 3, "knowledge_masking": 1, "capitalization+knowledge_masking": 2}
    bindings = {
        "EncoderConfig.block": "ernie",
        "EncoderConfig.layers": 2,
        "Schedule.tasks": tasks,
        "Schedule.strategy": "sequential",
        "TRAIN_STEPS": 12,
        "CHECKPOINT_EVERY": 8,
        "Run.eval_batches": 0,
    }
    ernie_jax.pretrain(corpus, folder, gin_bindings=SMALL | bindings)
    return folder


def assert_same_outputs(trained, folder, task, **extra):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model, report = transformers.AutoModelForMaskedLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not report["missing_keys"] and not report["mismatched_keys"]
    encoded = tokenizer(*PAIRS, padding=True, return_tensors="pt")
    ids, types, real = (
        encoded[k].numpy() for k in ("input_ids", "token_type_ids", "attention_mask")
    )
    assert types.max() == 1
    positions = np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
    batch = Batch(ids, positions, types, real, np.full(2, task), np.arange(2), {})

    @jax.jit
    def forward(parameters):
        ours = define_model(trained.encoder, trained.heads).bind(parameters)
        states = ours.encode(batch, Backend())
        logits = ours.heads["knowledge_masking"](states, ours.encoder.tokens[...])
        return logits[..., : len(tokenizer)], ours.pool(states[:, 0])

    logits, pooled = forward(trained.parameters)
    extra = {name: torch.full(ids.shape, value) for name, value in extra.items()}
    with torch.no_grad():
        theirs = model(**encoded, **extra).logits.numpy()
        their_pooled = transformers.AutoModel.from_pretrained(folder)(
            **encoded, **extra
        ).pooler_output
    assert np.abs(theirs - logits)[real > 0].max() < 1e-4
    assert np.abs(their_pooled.numpy() - pooled).max() < 1e-4
    return model


@pytest.mark.parametrize("format", ["ernie", "bert"])
def test_transformers_gives_our_logits(run, tmp_path, format):
    ernie_jax.export(run, tmp_path, format=format)
    trained = read_model(RunFolder(run))
    # Task 2 trained masking most, so it is the one that needs no task id.
    model = assert_same_outputs(trained, tmp_path, task=2)
    assert type(model).__name__ == f"{format.title()}ForMaskedLM"
    if format == "ernie":
        assert model.config.ernie_jax["tasks"][2] == "sentence_distance"
        assert_same_outputs(trained, tmp_path, task=0, task_type_ids=2)
    assert len(transformers.pipeline("fill-mask", str(tmp_path))("Ada [MASK].")) == 5
    others = safetensors.numpy.load_file(tmp_path / "heads.safetensors")
    assert others["heads.sentence_distance.classifier.bias"].shape == (3,)


@pytest.mark.parametrize("activation", ["gelu", "gelu_pytorch_tanh", "relu"])
def test_every_weight_and_activation_is_mapped(run, tmp_path, activation):
    """With large random weights, since a young model's biases are all alike."""
    trained, rng = read_model(RunFolder(run)), np.random.default_rng(0)
    weights = {n: rng.normal(0, 0.5, w.shape).astype("f4") for n, w in trained.parameters.items()}
    encoder = replace(trained.encoder, activation=activation)
    trained = replace(trained, encoder=encoder, parameters=weights)
    hub.write(trained, tmp_path, "ernie")
    assert_same_outputs(trained, tmp_path, task=2)


def test_the_masking_head_is_the_default_tasks_own(run):
    trained = read_model(RunFolder(run))
    other = replace(trained.heads[1], name="token_masking")
    assert replace(trained, heads=[other, *trained.heads]).masking_head == "knowledge_masking"


def test_an_earlier_step(run, tmp_path):
    ernie_jax.export(run, tmp_path / "early", step=8)
    assert_same_outputs(read_model(RunFolder(run), 8), tmp_path / "early", task=1)
    with pytest.raises(UserError, match=r"it has \[8, 12\]"):
        ernie_jax.export(run, tmp_path / "absent", step=5)
    with pytest.raises(UserError, match="not empty"):
        ernie_jax.export(run, tmp_path / "early")
