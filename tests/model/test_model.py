"""Kernels against the plain float32 path, and packed examples against lone ones.

On a GPU or a TPU, this file also runs that hardware's kernels.
"""

from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ernie_jax import UserError
from ernie_jax.data.schema import Batch, Head, Targets
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.dropout import DropoutRng, dropout
from ernie_jax.model.kernels import attention, norm
from ernie_jax.model.kernels.registry import KERNELS, Kernel, Setting, choose
from ernie_jax.model.parameters import initialize
from ernie_jax.train import mesh, step
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.pretraining import pretraining_loss
from ernie_jax.train.trainer import define_model

ENCODER = EncoderConfig(layers=2, width=256, heads=4, vocab_size=300)
MODERN = replace(ENCODER, block="modern", window=8, attention_bias=True, feed_forward_ratio=1.5)
BLOCKS = pytest.mark.parametrize("encoder", [ENCODER, MODERN], ids=["ernie", "modern"])
HEADS = (Head("pieces", "vocabulary", 300), Head("tags", "token", 2), Head("kind", "sentence", 3))


def supported(length):
    hardware = Hardware.find()
    setting = Setting(hardware.platform, hardware.capability, "bfloat16", length, ENCODER)
    return [kernel for kernel in KERNELS if not kernel.unsupported_reason(setting)]


def kernels(length):
    """Each kernel that runs here, with its precision and tolerance."""
    found = [pytest.param(k, "bfloat16", 0.02, id=f"{k.name}-bfloat16") for k in supported(length)]
    if Hardware.find().platform == "cpu":
        found.append(pytest.param(KERNELS[-1], "float32", 1e-5, id="xla"))
        interpreted = Kernel("splash", partial(attention.splash, interpret=True), None)
        found.append(pytest.param(interpreted, "float32", 1e-4, id="splash"))
    return pytest.mark.parametrize(("kernel", "dtype", "tolerance"), found)


def error(ours, reference):
    flat = [
        np.concatenate([np.float64(x).ravel() for x in jax.tree.leaves(t)])
        for t in (ours, reference)
    ]
    return np.linalg.norm(flat[0] - flat[1]) / np.linalg.norm(flat[1])


def segments_of(rows, length):
    padded = [np.repeat(np.arange(1, len(sizes) + 1), sizes) for sizes in rows]
    return np.stack([np.pad(row, (0, length - len(row))) for row in padded]).astype(np.int32)


def make_batch(rows, length):
    """`rows` hold (seed, size) pairs; an example's content depends on nothing else."""
    fields = np.zeros((3, len(rows), length), np.int32)
    labels, firsts = np.full((3, len(rows), length), -1, np.int32), np.zeros_like(fields[0])
    for row, examples in enumerate(rows):
        at = 0
        for slot, (seed, size) in enumerate(examples):
            rng, span = np.random.default_rng(seed), slice(at, at + size)
            fields[:, row, span] = (
                rng.integers(300, size=size),
                np.arange(size),
                np.arange(size) > 4,
            )
            labels[0, row, span] = np.where(
                rng.random(size) < 0.3, rng.integers(300, size=size), -1
            )
            labels[1, row, span] = rng.integers(-1, 2, size)
            labels[2, row, slot], firsts[row, slot] = rng.integers(3), at
            at += size
    everywhere = np.broadcast_to(np.arange(length, dtype=np.int32), firsts.shape)
    targets = {
        "pieces": Targets(everywhere, labels[0]),
        "tags": Targets(None, labels[1]),
        "kind": Targets(firsts[:, :8], labels[2, :, :8]),
    }
    segments = segments_of([[size for _, size in row] for row in rows], length)
    ids = np.arange(len(rows), dtype=np.int32)
    return Batch(*fields, segments, np.ones_like(ids), ids, targets)


def loss_and_gradient(
    batch, kernel=KERNELS[-1], dtype="float32", key=None, heads=HEADS, shape=1, encoder=ENCODER
):
    """With dropout if there is a key. The defaults are the plain path."""
    shape = np.broadcast_to(shape, 3).tolist()
    grid = mesh.make_mesh(shape, jax.devices()[: np.prod(shape)])
    model_def, backend = define_model(encoder, heads), mesh.make_backend(kernel, dtype, False, grid)
    run = jax.jit(partial(step.gradients, pretraining_loss(model_def, heads, backend), mesh=grid))
    gradient, metrics, _ = run(initialize(model_def.shapes, 0, 0.05), step.Inputs(batch, 0, key))
    return metrics["loss"], gradient


@kernels(256)
def test_a_kernel_matches_attention_on_each_example_alone(kernel, dtype, tolerance):
    segments = segments_of([[256], [3, 61, 64, 100], [129, 127], [1, 7], []], 256)
    q, k, v, weights = jax.random.normal(jax.random.key(0), (4, 5, 256, 2, 64)).astype(dtype)
    ours, pullback = jax.vjp(lambda *qkv: kernel.attend(*qkv, segments), q, k, v)

    import torch

    leaves = [torch.tensor(np.float64(x), requires_grad=True) for x in (q, k, v)]
    expected = torch.zeros(q.shape, dtype=torch.float64)
    for row, segment in {(r, s) for r in range(5) for s in segments[r].tolist()}:
        mine = torch.tensor(segments[row] == segment)
        alone = (x[row, mine].transpose(0, 1) for x in leaves)
        expected[row, mine] = torch.nn.functional.scaled_dot_product_attention(*alone).transpose(
            0, 1
        )
    expected.backward(torch.tensor(np.float64(weights)))
    assert error(ours, expected.detach().numpy()) < tolerance
    for gradient, leaf in zip(pullback(weights), leaves, strict=True):
        assert error(gradient, leaf.grad.numpy()) < tolerance


@kernels(128)
def test_an_irresistible_key_does_not_leak_to_its_neighbours(kernel, dtype, tolerance):
    q, k, v = jnp.ones((1, 128, 2, 64), dtype), *jnp.zeros((2, 1, 128, 2, 64), dtype)
    out = kernel.attend(
        q, k.at[0, 50].set(30), v.at[0, 50].set(1), segments_of([[50, 20, 40]], 128)
    )
    assert np.float32(out[0, :, 0, 0]).tolist() == [0] * 50 + [1] * 20 + [0] * 58


EXAMPLES = list(enumerate([40, 9, 70, 128, 30]))


@cache
def each_alone(heads, encoder):
    batch = make_batch([[example] for example in EXAMPLES], 128)
    with jax.default_matmul_precision("highest"):
        return loss_and_gradient(batch, heads=heads, encoder=encoder)


@BLOCKS
@kernels(128)
def test_packing_changes_neither_loss_nor_gradient(kernel, dtype, tolerance, encoder):
    heads = (*HEADS[:2], replace(HEADS[2], parts=2 * encoder.is_modern))
    packed = make_batch([EXAMPLES[:3], [], EXAMPLES[3:4], EXAMPLES[4:]], 128)
    ours = loss_and_gradient(packed, kernel, dtype, heads=heads, encoder=encoder)
    alone = each_alone(heads, encoder)
    assert error(ours[0], alone[0]) < tolerance and error(ours[1], alone[1]) < 2 * tolerance


def fused_kernels():
    """On a CPU, plain functions stand in for the fused ones, to test how those are sharded."""
    if Hardware.find().platform == "cpu":
        stand_in = replace(
            KERNELS[-1], add_norm=norm.add_norm, gelu=lambda x, b: jax.nn.gelu(x + b)
        )
        return [pytest.param(stand_in, "float32", 1e-4, 64, id="stand-in")]
    return [
        pytest.param(kernel, "bfloat16", 0.05, length, id=f"{kernel.name}-{length}")
        for length in (64, 192, 512)
        for kernel in supported(length)[:-1]
    ]


@pytest.mark.parametrize(("kernel", "dtype", "tolerance", "length"), fused_kernels())
@pytest.mark.mesh
def test_fused_kernels_match_the_plain_path_weight_by_weight(kernel, dtype, tolerance, length):
    """With dropout, padding and an empty row."""
    sizes = [[length], [], [5, length // 2, 20], [length // 3, length // 2]]
    batch, key = make_batch([list(enumerate(row)) for row in sizes], length), np.uint32(7)
    ours = loss_and_gradient(batch, kernel, dtype, key, shape=(1, min(2, jax.device_count()), 1))
    with jax.default_matmul_precision("highest"):
        loss, gradient = loss_and_gradient(batch, key=key)
    assert error(ours[0], loss) < tolerance / 10
    for name in gradient:
        assert not gradient[name].any() or error(ours[1][name], gradient[name]) < tolerance, name


@pytest.mark.skipif(
    Hardware.find().capability != 9 or jax.__version_info__[:2] != (0, 11),
    reason="needs an H100 or H200, and JAX 0.11",
)
def test_the_hopper_kernel_passes_its_own_trial():
    """Or it would not serve, and the tests above would leave it out."""
    assert all("hopper" in [kernel.name for kernel in supported(n)] for n in (64, 192, 512))


@BLOCKS
def test_skipping_unread_positions_in_the_last_layer_changes_nothing(encoder):
    batch, key = make_batch([[(0, 20), (1, 9)], [(2, 32)]], 32), np.uint32(7)
    batch.targets["tags"].labels[:] = -1
    batch.targets["pieces"] = Targets(*(x[:, 3:27] for x in batch.targets["pieces"][:2]))
    # The modern block's pooler reads every position.
    heads = HEADS[:1] if encoder.is_modern else HEADS[::2]
    loss, gradient = loss_and_gradient(batch, key=key, heads=heads, encoder=encoder)
    expected = loss_and_gradient(batch, key=key, heads=(*heads, HEADS[1]), encoder=encoder)
    assert error((loss, gradient), (expected[0], {n: expected[1][n] for n in gradient})) < 1e-5


@BLOCKS
def test_a_batch_with_no_targets_has_a_zero_loss_and_gradient(encoder):
    heads = (*HEADS[:2], replace(HEADS[2], parts=2 * encoder.is_modern))
    loss, gradient = loss_and_gradient(make_batch([[]], 16), heads=heads, encoder=encoder)
    assert loss == 0 and not any(g.any() for g in gradient.values())


def test_layer_norm_and_its_gradient():
    x, weights = jax.random.normal(jax.random.key(0), (2, 3, 5, 16)) * 3 + 1
    scale, bias = jax.random.normal(jax.random.key(1), (2, 16))

    def plain(x, scale, bias):
        return (x - x.mean(-1)[..., None]) / jnp.sqrt(x.var(-1)[..., None] + 1e-5) * scale + bias

    ours = jax.vjp(lambda *a: norm.layer_norm(*a, 1e-5), x, scale, bias)
    expected = jax.vjp(plain, x, scale, bias)
    assert error((ours[0], ours[1](weights)), (expected[0], expected[1](weights))) < 1e-5


def test_dropout_masks_are_fair_and_independent():
    def kept(key, site):
        noise = DropoutRng.for_rows(jnp.uint32(key), jnp.arange(4), 256).fold_in(site)
        return np.array(dropout(jnp.ones((4, 256, 256)), noise, 0.1)).reshape(4, -1)

    masks = np.concatenate([kept(0, 0), kept(1, 0), kept(0, 1)])
    assert masks.mean() == pytest.approx(1, abs=0.003)
    assert (masks == 0).mean() == pytest.approx(0.1, abs=0.002)
    shifted = [np.roll(masks[0], by) for by in (1, 2, 256)]
    assert np.abs(np.corrcoef([*masks, *shifted]) - np.eye(15)).max() < 0.02


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        (("gpu", 8.0, "bfloat16", 512, ENCODER), "cudnn"),
        (("gpu", 7.5, "float32", 512, ENCODER), "xla"),
        (("tpu", 0, "bfloat16", 512, ENCODER), "splash"),
        (("tpu", 0, "bfloat16", 100, ENCODER), "xla"),
        (("cpu", 0, "float32", 512, ENCODER), "xla"),
    ],
)
def test_the_kernel_is_chosen_for_the_hardware(setting, name):
    assert choose(Setting(*setting)).name == name
    if name == "xla":
        with pytest.raises(UserError, match="cudnn cannot be used here: it needs"):
            choose(Setting(*setting), "cudnn")
