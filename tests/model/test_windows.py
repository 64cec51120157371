"""Local attention and long rows, against attention with a mask made the plain way."""

from functools import partial

import jax
import numpy as np
import pytest
import torch
from jax.extend.core import jaxprs_in_params

from ernie_jax.data.schema import Head
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.kernels import attention
from ernie_jax.model.kernels.registry import KERNELS
from ernie_jax.train import mesh, step
from ernie_jax.train.pretraining import pretraining_loss
from ernie_jax.train.trainer import define_model
from tests.model.test_model import error, make_batch, segments_of

SPLASH = partial(attention.splash, interpret=True)


@pytest.fixture
def cudnn_stand_in(monkeypatch):
    """cuDNN needs a GPU, so XLA takes the very arrays and masks that it would be given."""
    real = jax.nn.dot_product_attention
    monkeypatch.setattr(
        jax.nn, "dot_product_attention", lambda *qkv, mask, implementation: real(*qkv, mask=mask)
    )


@pytest.mark.parametrize(
    ("attend", "length", "window"),
    [
        # One mask; blocks with their neighbours, also ragged; and a few queries at a time.
        *((attention.plain, *case) for case in [(40, 3), (256, 64), (333, 5), (500, 70)]),
        *((attention.plain, 600, window) for window in (None, 200)),
        (attention.cudnn, 334, 64),
        (attention.cudnn, 600, None),
        (next(kernel.attend for kernel in KERNELS if kernel.name == "hopper"), 256, 16),
        (SPLASH, 384, 64),
        (SPLASH, 768, 20),
    ],
)
def test_a_window_is_that_of_a_dense_mask(cudnn_stand_in, attend, length, window):
    segments = segments_of([[length], [3, length // 2, length // 3]], length)
    arrays = np.random.default_rng(0).standard_normal((4, 2, length, 2, 64), np.float32)

    @jax.jit
    def both(q, k, v, weights):
        out, pullback = jax.vjp(lambda *qkv: attend(*qkv, segments, window=window), q, k, v)
        return out, *pullback(weights)

    band = torch.ones(length, length, dtype=bool).tril(window or length).triu(-(window or length))
    mask = band & torch.tensor(segments[:, None, :, None] == segments[:, None, None])
    leaves = [torch.tensor(np.float64(x), requires_grad=True) for x in arrays[:3]]
    by_head = (leaf.transpose(1, 2) for leaf in leaves)
    expected = torch.nn.functional.scaled_dot_product_attention(*by_head, mask).transpose(1, 2)
    expected.backward(torch.tensor(np.float64(arrays[3])))
    for ours, theirs in zip(both(*arrays), [expected, *(x.grad for x in leaves)], strict=True):
        assert error(ours, theirs.detach().numpy()) < 1e-4


def largest_array(jaxpr):
    sizes = [getattr(constant.aval, "size", 0) for constant in jaxpr.constvars]
    for equation in jaxpr.eqns:
        sizes += [getattr(result.aval, "size", 0) for result in equation.outvars]
        sizes += map(largest_array, jaxprs_in_params(equation.params))
    return max(sizes, default=0)


@pytest.mark.parametrize("name", ["xla", "cudnn", "splash"])
def test_no_array_of_a_step_grows_with_the_square_of_the_row(cudnn_stand_in, name):
    encoder = EncoderConfig("modern", layers=2, width=64, heads=1, vocab_size=300)
    heads = Head("pieces", "vocabulary", 300), Head("kind", "sentence", 3, parts=2)
    kernel, grid = (
        next(k for k in KERNELS if k.name == name),
        mesh.make_mesh((1, 1, 1), jax.devices()[:1]),
    )
    model_def = define_model(encoder, heads)
    loss_fn = pretraining_loss(model_def, heads, mesh.make_backend(kernel, "float32", False, grid))

    def largest(length):
        inputs = step.Inputs(make_batch([[(0, length)]], length), 0, np.uint32(0))
        traced = jax.make_jaxpr(partial(step.gradients, loss_fn, mesh=grid))(
            model_def.shapes, inputs
        )
        return largest_array(traced.jaxpr)

    assert largest(8192) <= min(2 * largest(4096), 8192**2 / 16)


def test_a_local_layers_arithmetic_grows_with_the_row():
    def flops(length):
        x, segments = np.zeros((1, length, 1, 64), np.float32), np.ones((1, length), np.int32)
        lowered = jax.jit(partial(attention.plain, window=64)).lower(x, x, x, segments)
        return lowered.cost_analysis()["flops"]

    assert flops(8192) == pytest.approx(4 * flops(2048), rel=0.01)
