"""The one compiled step, on eight simulated devices."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import optax
import pytest
from jax.extend.core import jaxprs_in_params
from jax.sharding import AbstractMesh, AxisType, Mesh

from ernie_jax import UserError
from ernie_jax.model.config import EncoderConfig
from ernie_jax.tasks.word_aware.knowledge_masking import KnowledgeMasking
from ernie_jax.train import mesh, optimizer, step
from ernie_jax.train.config import Layout, Optimizer, Run, Schedule
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.pretraining import pretrainer
from tests.data.test_stream import curriculum, same
from tests.model.test_model import error

ENCODER = EncoderConfig(layers=1, width=32, heads=4, init_scale=0.1)
MODERN = replace(ENCODER, block="modern", layers=2, window=4, attention_bias=True)
HOPPER = jax.__version__.startswith("0.11.")
pytestmark = pytest.mark.mesh


@pytest.fixture(scope="module")
def plan(corpus):
    return curriculum(corpus, encoder=ENCODER, batch_size=16)


def trainer_for(plan, shape=(1, 1, 1), **layout):
    devices = np.array(jax.devices()[: np.prod(shape)]).reshape(shape)
    run = replace(plan.run, layout=Layout(**{"microbatches": 1} | layout))
    return pretrainer(run, plan.heads, Hardware.find(), Mesh(devices, mesh.AXES))


def inputs_for(trainer, plan, task):
    number = next(n for n in range(1, 201) if plan.stages.at(n).task.startswith(task))
    return step.Inputs(
        mesh.place_rows(plan.batch(number), trainer.mesh, 16), np.float32(0.01), np.uint32(number)
    )


def gradients(plan, trainer):
    compute = partial(
        step.gradients, trainer.loss_fn, mesh=trainer.mesh, microbatches=trainer.microbatches
    )
    inputs = inputs_for(trainer, plan, "sentence_reordering")
    return jax.jit(compute)(trainer.fresh_state().parameters, inputs)


@pytest.fixture(scope="module")
def unsharded(plan):
    return gradients(plan, trainer_for(plan))


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((8, 1, 1), {}),
        ((4, 1, 1), {"microbatches": 2}),
        ((1, 8, 1), {}),
        ((2, 1, 4), {}),
        ((2, 2, 2), {"microbatches": 2, "remat": True}),
        ((1, 1, 1), {"microbatches": 4}),
    ],
)
def test_every_layout_gives_the_one_device_loss_and_gradient(plan, unsharded, shape, layout):
    """With dropout on."""
    trainer = trainer_for(plan, shape, **layout)
    gradient, metrics, _ = gradients(plan, trainer)
    assert jax.tree.map(float, metrics) == pytest.approx(jax.tree.map(float, unsharded[1]), 1e-5)
    for name, expected in unsharded[0].items():
        np.testing.assert_allclose(gradient[name], expected, atol=2e-6, rtol=1e-4, err_msg=name)
    for leaf in jax.tree.leaves(trainer.fresh_state()):
        if leaf.shape == (32, 128):
            assert leaf.addressable_shards[0].data.size == leaf.size // (shape[1] * shape[2])


@pytest.fixture(scope="module")
def modern_plan(corpus):
    """With a local layer that works in blocks, a sampled softmax and a generator."""
    tasks = ["sentence_reordering+knowledge_masking", "replaced_token"]
    settings = {"schedule": Schedule(tasks=tasks), "objectives": [KnowledgeMasking(candidates=64)]}
    plan = curriculum(corpus, encoder=MODERN, batch_size=16, seq_len=200, **settings)
    return plan, both_gradients(plan, trainer_for(plan))


def both_gradients(plan, trainer):
    settings = {"mesh": trainer.mesh, "microbatches": trainer.microbatches}
    compute = jax.jit(partial(step.gradients, trainer.loss_fn, **settings))
    weights = trainer.fresh_state().parameters
    return [compute(weights, inputs_for(trainer, plan, task))[0] for task in plan.tasks]


@pytest.mark.parametrize(
    ("shape", "layout"), [((8, 1, 1), {}), ((2, 2, 2), {"microbatches": 2, "remat": True})]
)
def test_every_layout_gives_the_modern_blocks_gradient(modern_plan, shape, layout):
    plan, unsharded = modern_plan
    trainer = trainer_for(plan, shape, **layout)
    for ours, expected in zip(both_gradients(plan, trainer), unsharded, strict=True):
        for name in expected:
            scale = np.abs(expected[name]).max()
            np.testing.assert_allclose(
                ours[name], expected[name], 0, 1e-4 * scale + 1e-7, err_msg=name
            )
    for name, leaf in trainer.abstract.parameters.items():
        if name.startswith("encoder.layers") and name.endswith("kernel"):
            assert np.prod(leaf.sharding.shard_shape(leaf.shape)) * np.prod(shape[1:]) == leaf.size


def test_one_step_serves_every_task_and_idle_heads_rest(plan):
    trainer = trainer_for(plan, (2, 2, 1))
    state = trainer.fresh_state()
    for task in [*plan.tasks, *plan.tasks]:
        before = jax.tree.map(np.array, state)
        state, _ = trainer.step(state, inputs_for(trainer, plan, task))
        active = {"encoder", *(f"heads.{name}" for name in task.split("+"))}
        if plan.tasks[task].objectives[0].level == "sentence":
            active.add("pooler")
        for part, moments in before.optimizer.items():
            weights = [
                {n: w for n, w in s.parameters.items() if n.startswith(part)}
                for s in (before, state)
            ]
            assert same(*weights) == same(moments, state.optimizer[part]) == (part not in active)
    assert trainer.step._cache_size() == 1


def test_vocabulary_logits_exist_only_at_masked_positions_and_behind_a_branch(plan):
    trainer = trainer_for(plan)
    traced = trainer.step.trace(trainer.abstract, inputs_for(trainer, plan, "ir_relevance"))
    found = set()

    def visit(jaxpr, in_branch):
        for equation in jaxpr.eqns:
            for result in equation.outvars:
                shape = result.aval.shape
                if len(shape) == 3 and shape[-1] == plan.run.encoder.padded_vocab_size:
                    found.add((shape[1], in_branch))
            for inner in jaxprs_in_params(equation.params):
                visit(inner, in_branch or equation.primitive.name == "cond")

    visit(traced.jaxpr.jaxpr, False)
    assert found - {(1, True)} == {(12, True)}  # 15% of 64, rounded up.


def test_muon_moves_the_layers_matrices_evenly_and_the_rest_as_adamw():
    rng = np.random.default_rng(0)
    shapes = {"encoder.layers.0.up.kernel": (16, 64), "encoder.tokens": (64, 16), "pooler.bias": 16}
    weights = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    gradients = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    gradients["encoder.layers.0.up.kernel"] *= np.arange(1, 17)[:, None]
    adamw, muon = (
        optimizer.update(c, weights, optimizer.initial_state(c, weights), gradients, 1.0, {})[0]
        for c in (Optimizer(), Optimizer(name="muon"))
    )
    u, _, v = np.linalg.svd(gradients["encoder.layers.0.up.kernel"], full_matrices=False)
    # Five Newton-Schulz steps bring every singular value only near to 1.
    assert error(muon.pop("encoder.layers.0.up.kernel"), -0.2 * 8 * u @ v) < 0.3
    assert error(muon, {name: adamw[name] for name in muon}) < 1e-6


def test_the_update_is_clipped_adamw(plan):
    trainer, config = trainer_for(plan), Optimizer()
    state, inputs = trainer.fresh_state(), inputs_for(trainer, plan, "sentence_reordering")
    weights = {n: np.array(w) for n, w in state.parameters.items()}
    decayed = {n: not n.endswith(("bias", "scale")) for n in weights}
    adamw = optax.adamw(0.01, 0.9, 0.98, config.epsilon, weight_decay=0.01, mask=decayed)
    reference = optax.chain(optax.clip_by_global_norm(1.0), adamw)
    moments, compute = (
        reference.init(weights),
        jax.jit(partial(step.gradients, trainer.loss_fn, mesh=trainer.mesh)),
    )
    for _ in range(3):
        updates, moments = jax.jit(reference.update)(compute(weights, inputs)[0], moments, weights)
        weights = optax.apply_updates(weights, updates)
        state, _ = trainer.step(state, inputs)
    names = [n for n in weights if n.startswith(("encoder", "pooler")) and "key.bias" not in n]
    assert error([state.parameters[n] for n in names], [weights[n] for n in names]) < 1e-5


@pytest.mark.parametrize(
    ("hardware", "platform", "call"),
    [
        (Hardware("gpu", "NVIDIA A100", 8, 8.0), "cuda", "__cudnn$fmha"),
        (Hardware("gpu", "NVIDIA H100", 8, 9.0), "cuda", "mosaic_gpu" if HOPPER else "__cudnn"),
        (Hardware("tpu", "TPU v5", 256), "tpu", "tpu_custom_call"),
    ],
)
@pytest.mark.parametrize(("block", "length"), [("ernie", 512), ("modern", 2048)])
def test_the_step_lowers_for_accelerators(
    corpus, monkeypatch, hardware, platform, call, block, length
):
    from jax._src.cudnn import fused_attention_stablehlo as cudnn

    # JAX asks the installed cuDNN for its version, and there is none here.
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91200)
    encoder = EncoderConfig(block, layers=1 + (block == "modern"))
    plan = curriculum(corpus, encoder=encoder, batch_size=256, seq_len=length)
    call = "__cudnn" if call == "mosaic_gpu" and length > 512 else call
    shape = hardware.devices // 4, 2, 2
    # JAX lowers cuDNN's attention only for devices that exist, of whatever kind.
    abstract = AbstractMesh(shape, mesh.AXES, (AxisType.Auto,) * 3)
    abstract = mesh.make_mesh(shape) if platform == "cuda" else abstract
    run = replace(plan.run, layout=Layout(attention="hopper" if call == "mosaic_gpu" else None))
    trainer = pretrainer(run, plan.heads, hardware, abstract)
    batch = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=mesh.by_rows(abstract)),
        plan.batch(1),
    )
    traced = trainer.step.trace(trainer.abstract, step.Inputs(batch, np.float32(0), np.uint32(0)))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert text.count(call) >= 2 and "bf16" in text


@pytest.mark.parametrize(
    ("layout", "rows", "message"),
    [
        (Layout(data=3), 8, "does not fit 8 device"),
        (Layout(tensor=8), 8, r"use one of \[1, 2, 4\]"),
        (Layout(microbatches=2), 24, "such as 32"),
    ],
)
def test_a_mesh_that_does_not_fit_is_refused(layout, rows, message):
    with pytest.raises(UserError, match=message):
        mesh.mesh_shape(Run(ENCODER, layout=layout, batch_size=rows), Hardware("cpu", "cpu", 8))


def test_only_a_cpu_splits_its_batch_unasked():
    cpu, gpu = Hardware("cpu", "cpu", 1), Hardware("gpu", "NVIDIA H100", 1, 9.0)
    assert [cpu.microbatches(*b) for b in ((32, 128), (7, 128), (3, 2048), (1, 16))] == [8, 1, 3, 1]
    assert gpu.microbatches(128, 512) == 1
