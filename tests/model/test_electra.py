"""Replaced-token detection, against transformers' ELECTRA."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
import torch
import transformers

import ernie_jax
from ernie_jax import UserError
from ernie_jax.data.schema import UNSCORED, Batch
from ernie_jax.hub import export as hub
from ernie_jax.hub import naming
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.sampling import draw
from ernie_jax.train import step, warm_start
from ernie_jax.train.config import Schedule
from ernie_jax.train.trainer import define_model
from ernie_jax.workflows.opening import open_model
from tests.data.test_stream import curriculum, same
from tests.hub.test_init import make_model
from tests.model.test_model import error
from tests.train.test_run import metrics
from tests.train.test_step import ENCODER, inputs_for, trainer_for

NAME = "replaced_token"


@pytest.fixture(scope="module")
def plan(corpus):
    schedule = Schedule(tasks=["sentence_distance", NAME])
    return curriculum(corpus, encoder=ENCODER, batch_size=16, schedule=schedule)


def gradients(plan, trainer, key=None):
    inputs = inputs_for(trainer, plan, NAME)._replace(key=key)
    compute = partial(
        step.gradients, trainer.loss_fn, mesh=trainer.mesh, microbatches=trainer.microbatches
    )
    return jax.jit(compute)(trainer.fresh_state().parameters, inputs)


def electra(cls, config, weights, names):
    settings = hub.transformers_config(config, "electra")
    model = cls(transformers.AutoConfig.for_model(**settings)).eval()
    own = model.state_dict()
    for ours, theirs in names.items():
        if theirs in own:
            weight = weights[ours].T if ours.endswith("kernel") else weights[ours]
            own[theirs].copy_(torch.tensor(weight)[: len(own[theirs])])
    return model


def test_a_packed_step_has_the_loss_of_transformers_pair_on_each_example(plan):
    # The head of transformers' generator has the exact GELU.
    encoder = replace(plan.run.encoder, activation="gelu")
    plan = curriculum(plan.corpus, encoder=encoder, batch_size=16, schedule=plan.run.schedule)
    trainer = trainer_for(plan)
    batch = jax.device_get(inputs_for(trainer, plan, NAME).batch)
    weights = jax.tree.map(np.array, trainer.fresh_state().parameters)
    weights["encoder.sentences"] += weights["encoder.tasks"][batch.task[0]]
    names = naming.names(encoder, None, NAME, "electra")
    detector = electra(transformers.ElectraForPreTraining, encoder, weights, names)
    own = f"heads.{NAME}.generator."
    names = {
        (own + ours[8:] if ".layers." in ours or ".project." in ours else ours): theirs
        for ours, theirs in naming.names(encoder.generator, None, None, "electra").items()
    }
    for ours, theirs in {"dense.kernel": "dense.weight", "dense.bias": "dense.bias"}.items():
        names[f"{own}pieces.{ours}"] = f"generator_predictions.{theirs}"
    generator = electra(transformers.ElectraForMaskedLM, encoder.generator, weights, names)
    generator.electra.embeddings = detector.electra.embeddings
    generator.generator_lm_head.weight = detector.electra.embeddings.word_embeddings.weight

    at, hidden, draws = batch.targets[NAME]
    filling, judging = [], []
    for row, segment in {(r, s) for r in range(16) for s in batch.segments[r].tolist() if s}:
        (places,) = np.nonzero(batch.segments[row] == segment)
        slots = np.isin(at[row], places) & (hidden[row] != UNSCORED)
        ids, mine = torch.tensor(batch.tokens[row, places]).long(), at[row, slots] - places[0]
        labels = torch.tensor(hidden[row, slots]).long()
        logits = generator(ids[None]).logits[0, mine]
        filling += torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        totals = logits.double().softmax(-1).cumsum(-1)
        filled, original = ids.clone(), ids.clone()
        filled[mine] = (totals <= torch.tensor(draws[row, slots])[:, None]).sum(-1)
        original[mine] = labels
        judging += torch.nn.functional.binary_cross_entropy_with_logits(
            detector(filled[None]).logits[0], (filled != original).float(), reduction="none"
        )
    loss = torch.stack(filling).mean() + 50 * torch.stack(judging).mean()
    loss.backward()
    gradient, ours, _ = gradients(plan, trainer)
    assert float(ours["loss"]) == pytest.approx(loss.item(), 1e-4)
    table = detector.electra.embeddings.word_embeddings.weight.grad
    assert error(gradient["encoder.tokens"][1 : len(table)], table[1:].numpy()) < 1e-3
    up = generator.electra.encoder.layer[0].intermediate.dense.weight.grad
    assert error(gradient[f"{own}layers.0.up.kernel"], up.T.numpy()) < 1e-3


def test_chosen_pieces_are_masked_or_kept_and_never_random(plan):
    batch = plan.batch_of(NAME, 1, np.arange(400), replace(plan.run, batch_size=400))
    at, hidden, draws = batch.targets[NAME]
    shown = np.take_along_axis(batch.tokens, at, 1)[hidden != UNSCORED]
    masked = shown == plan.corpus.vocabulary.special["mask"]
    assert 0.83 < masked.mean() < 0.87 and (masked | (shown == hidden[hidden != UNSCORED])).all()
    assert 0.4 < draws[hidden != UNSCORED].mean() < 0.6


def test_a_draw_inverts_the_distribution_and_never_takes_an_impossible_piece():
    rng = np.random.default_rng(0)
    weights = (rng.integers(1, 9, (500, 384)) * (rng.random((500, 384)) < 0.1)).astype("f4")
    uniform = np.concatenate([[0, 1], rng.random(498)]).astype("f4")
    drawn = np.array(draw(weights, uniform))
    assert weights[np.arange(500), drawn].all()
    expected = (weights.cumsum(1) <= (uniform * weights.sum(1))[:, None]).sum(1)
    assert (drawn == expected)[2:].all()


@pytest.mark.mesh
def test_the_layout_changes_nothing_and_the_head_rests_in_other_tasks(plan):
    one, many = trainer_for(plan), trainer_for(plan, (2, 2, 2), microbatches=2)
    assert error(*(gradients(plan, t, np.uint32(3))[0] for t in (one, many))) < 1e-4
    state = one.fresh_state()
    for task in (NAME, "sentence_distance"):
        before = {n: np.array(w) for n, w in state.parameters.items() if NAME in n}
        state, _ = one.step(state, inputs_for(one, plan, task))
        assert same(before, {n: state.parameters[n] for n in before}) == (task != NAME)
    assert one.step._cache_size() == 1


def assert_same_verdicts(name, theirs):
    start = open_model(name)
    model, ids = start, np.random.default_rng(0).integers(5, 300, (2, 20))
    model_def = define_model(model.encoder, model.heads)
    given = warm_start.weights_for(start, model_def.shapes, model.heads, [])
    ours = model_def.bind({n: given.get(n, np.zeros(s.shape)) for n, s in model_def.shapes.items()})
    positions, zeros = np.arange(20) + 0 * ids, np.zeros(2, int)
    batch = Batch(ids, positions, positions // 10, 1 + 0 * ids, zeros, zeros, {})
    logits = jax.jit(lambda: ours.heads[NAME](ours.encode(batch, Backend())))()
    with torch.no_grad():
        expected = theirs(torch.tensor(ids), token_type_ids=torch.tensor(positions // 10)).logits
    assert np.abs(logits - expected.numpy()).max() < 1e-4


def exported(run, out):
    model, report = transformers.ElectraForPreTraining.from_pretrained(
        ernie_jax.export(run, out), output_loading_info=True
    )
    assert not any(report.values()) and model.config.architectures == ["ElectraForPreTraining"]
    return model


def test_a_run_learns_to_detect_and_exports_as_electra(detecting, corpus, tmp_path):
    last = metrics(detecting)[-1]
    assert list(last["losses"]) == [NAME, f"{NAME}.generator"]
    assert last["eval"][NAME]["loss"] < 0.97 * last["eval"][NAME]["chance_loss"]
    theirs = exported(detecting, tmp_path)
    for name in (detecting, tmp_path):
        assert_same_verdicts(name, theirs)
    generators = [
        {n: w for n, w in open_model(name).parameters.items() if ".layers." in n}
        for name in (detecting, tmp_path)
    ]
    assert same(*generators)


def test_an_electra_with_narrow_tables_is_imported_trained_and_exported(
    documents, text_file, tmp_path
):
    theirs = make_model("electra", tmp_path, documents)
    assert_same_verdicts(tmp_path, theirs)
    corpus = ernie_jax.prepare(text_file, tmp_path / "c", tokenizer=tmp_path, limit=40)
    bindings = {"TRAIN_STEPS": 1, "LEARNING_RATE": 0.0, "BATCH_SIZE": 8, "Run.eval_batches": 0}
    bindings |= {"Run.use_seqio": False}
    with pytest.raises(UserError, match="no masked-LM head"):
        ernie_jax.evaluate(tmp_path, corpus)
    ernie_jax.pretrain(corpus, tmp_path / "run", init=tmp_path, gin_bindings=bindings)
    assert_same_verdicts(tmp_path, exported(tmp_path / "run", tmp_path / "m"))
    with pytest.raises(UserError, match="Use --format electra"):
        ernie_jax.export(tmp_path / "run", tmp_path / "b", format="bert")

    rows = tmp_path / "rows.tsv"
    rows.write_text("text\tlabel\nthe river\ta\nthe bank of it\tb\n")
    ernie_jax.finetune(tmp_path, rows, rows, tmp_path / "t", epochs=1)
    pipeline = transformers.pipeline(
        "text-classification", str(ernie_jax.export(tmp_path / "t", tmp_path / "e"))
    )
    assert type(pipeline.model).__name__ == "ElectraForSequenceClassification"
    (ours,), (expected,) = ernie_jax.predict(tmp_path / "t", ["the river"]), pipeline("the river")
    assert ours == pytest.approx(expected | {"row": 1}, abs=1e-4)
