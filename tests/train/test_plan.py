"""`plan`, and what the step sends between devices."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import ernie_jax
from ernie_jax import UserError
from ernie_jax.settings import gin_config
from ernie_jax.train import mesh
from ernie_jax.train.config import Layout
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.planning import simulation
from ernie_jax.train.planning.collectives import Collective, collectives, traffic
from ernie_jax.train.planning.topology import Topology
from ernie_jax.train.pretraining import pretrainer
from tests import texts
from tests.data.test_stream import curriculum
from tests.train.test_step import ENCODER


@pytest.mark.parametrize(("devices", "microbatches"), [(8, 1), (64, 2)])
def test_data_parallelism_moves_only_the_gradients(corpus, devices, microbatches):
    layout = Layout(microbatches=microbatches)
    plan = curriculum(corpus, encoder=ENCODER, batch_size=128, layout=layout)
    hardware = Hardware("tpu", "TPU v5", devices)
    step = simulation.simulate(plan.run, plan.heads, plan.batch(1), hardware)
    assert {(c.kind, len(c.group)) for c in step.collectives} == {("all-reduce", devices)}
    # The keys' biases have no gradient, so the compiler may leave them out.
    extra = sum(c.size for c in step.collectives) // 4 - step.weights
    assert -ENCODER.width <= extra <= 32


@pytest.mark.mesh
def test_only_gradients_cross_between_nodes(corpus):
    layout = gin_config.load(["meshes/gpu_nodes.gin"]).run.layout
    plan = curriculum(corpus, encoder=ENCODER, batch_size=16, layout=layout)
    hardware = Hardware("cpu", "cpu", 8, slices=2)
    grid = mesh.make_mesh(mesh.mesh_shape(plan.run, hardware))
    trainer = pretrainer(
        replace(plan.run, layout=Layout(microbatches=1)), plan.heads, hardware, grid
    )
    found = simulation.collectives_of(trainer, plan.batch(1))
    assert grid.axis_sizes == (2, 4, 1)
    across = [c for c in found if len({device // 4 for device in c.group}) > 1]
    assert {c.kind for c in across} == {"all-reduce"} and "all-gather" in {c.kind for c in found}
    # Each device's quarter of the gradients. The tied table has two.
    table = trainer.model_def.shapes["encoder.tokens"].size
    assert traffic(found, 4).far <= 4 * (trainer.weights + table) / 4 + 500


@pytest.mark.parametrize("shape", [(4, 4, 1), (8, 1, 2), (16, 1, 1), (2, 4, 2)])
def test_slices_lie_along_the_data_axis(shape):
    class Device(SimpleNamespace):
        __hash__ = object.__hash__

    kind = {"platform": "gpu", "device_kind": "NVIDIA H100"}
    devices = [Device(id=n, slice_index=n % 4, **kind) for n in range(16)]
    slices = np.vectorize(lambda d: d.slice_index)(mesh.arrange(shape, devices))
    assert (slices.reshape(4, 4) == np.arange(4)[:, None]).all()


@pytest.mark.parametrize(
    ("groups", "first"),
    [
        ("{{0,2},{1,3},{4,6},{5,7}}", [0, 2]),
        ("[4,2]<=[2,4]T(1,0)", [0, 4]),
        ("mesh['a'=2,'b'=4] {'b'}", [0, 1, 2, 3]),
        ("mesh['a'=4,'b'=2], device_ids=([2,4]T(1,0)) {'b'}", [0, 4]),
        ("mesh['a'=8] {'a':(2)2}", [0, 2]),
        ("{}", list(range(8))),
    ],
)
def test_the_compilers_text_is_read(groups, first):
    line = f'%x = (bf16[3,5]{{1,0}}, s32[]) all-reduce(%y), replica_groups={groups}, "a/while/b"'
    (found,) = collectives(line, 8, loop_turns=3)
    assert (found.size, list(found.group)) == (3 * 34, first)


def test_traffic_is_that_of_rings():
    assert traffic([Collective("all-reduce", 800, range(8))], 8) == (1400, 0)
    assert traffic([Collective("all-reduce", 800, range(8))], 4) == (1200, 200)
    assert traffic([Collective("all-gather", 800, [0, 4])], 4) == (0, 400)


@pytest.mark.parametrize(("model", "length"), [("base", 256), ("modern_small", 1024)])
@pytest.mark.mesh
def test_memory_is_near_the_compilers_figure(corpus, model, length):
    bindings = {"BATCH_SIZE": 64, "SEQ_LEN": length, "Layout.microbatches": 1}
    files = [f"models/{model}.gin"]
    memory = ernie_jax.plan(corpus, "local", gin_files=files, gin_bindings=bindings)["memory_bytes"]
    assert memory["total"] == pytest.approx(memory["compiler"], rel=0.2)


def test_a_pod_is_planned_from_the_shell(corpus):
    flags = "--gin_file", "models/tiny.gin", "--gin.TRAIN_STEPS=1000"
    result = texts.run("plan", corpus.folder, "--topology", "v5e-256", *flags)
    assert result.returncode == 0, result.stderr
    for words in ("256 x TPU v5 lite", "splash", "BATCH_SIZE=4096", "should fit", "ir_relevance"):
        assert words in result.stdout
    for figure in ("passes  ", "memory", "network", "host cores", "hours"):
        marked = [line for line in result.stdout.splitlines() if f" {figure}" in line[:24]]
        assert marked and all("computed" in line or "estimated" in line for line in marked)


def test_a_plan_that_does_not_fit_says_what_would(corpus, capsys):
    bindings = {"EncoderConfig.layers": 1, "BATCH_SIZE": 4096, "TRAIN_STEPS": 3}
    files = ["models/base.gin", "runs/paper.gin"]
    figures = ernie_jax.plan(corpus, "a100-1", gin_files=files, gin_bindings=bindings)
    assert figures["fits"] is False and "microbatches=2," in capsys.readouterr().out
    with pytest.raises(UserError, match="such as 128"):
        ernie_jax.plan(corpus, "h100-64", gin_bindings={"BATCH_SIZE": 100})


def test_topologies_have_their_makers_names():
    names = "v5p-2048", "v5e-1024", "2xv6e-16", "H100-64", "v5litepod-8"
    found = [(t.slices, t.per_slice, t.hosts) for t in map(Topology.named, names)]
    assert found == [(1, 1024, 256), (4, 256, 256), (2, 16, 8), (8, 8, 8), (1, 8, 1)]
    for name in ("h100", "v9-8", "h100-12", "v5e-300", "h100-80000"):
        with pytest.raises(UserError):
            Topology.named(name)
