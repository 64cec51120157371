"""A loss over the whole global batch has one value and gradient in any layout."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from ernie_jax.train import mesh, step

ROWS = 16
pytestmark = pytest.mark.mesh


def features(weights, frozen, rows, key):
    return jnp.tanh(rows["query"] @ weights["w"]), jnp.tanh(rows["document"] @ weights["w"])


def contrastive(features, batch):
    logits = features[0] @ features[1].T
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.arange(ROWS)).mean()
    return loss, {"loss.contrastive": loss}


def by_row(weights, frozen, rows, counts, key):
    return jnp.square(rows["query"] @ weights["w"]).sum() / ROWS, {}


@pytest.mark.parametrize(
    ("shape", "microbatches"), [((1, 1, 1), 1), ((1, 1, 1), 4), ((4, 1, 1), 2), ((2, 2, 2), 2)]
)
def test_it_equals_plain_autodiff(shape, microbatches):
    rng = np.random.default_rng(0)
    weights = {"w": rng.standard_normal((6, 4), "f4") / 3}
    batch = {name: rng.standard_normal((ROWS, 6), "f4") for name in ("query", "document")}

    def whole(weights):
        own = by_row(weights, None, batch, {}, 0)[0]
        return own + contrastive(features(weights, None, batch, 0), batch)[0]

    grid = mesh.make_mesh(shape, jax.devices()[: np.prod(shape)])
    loss_fn = step.LossFunction(
        lambda _: {}, by_row, global_loss=step.GlobalLoss(features, contrastive)
    )
    compute = jax.jit(partial(step.gradients, loss_fn, mesh=grid, microbatches=microbatches))
    gradient, metrics, _ = compute(weights, step.Inputs(mesh.place_rows(batch, grid), 0, 0))
    loss, expected = jax.value_and_grad(whole)(weights)
    np.testing.assert_allclose(metrics["loss"], loss, rtol=1e-5)
    np.testing.assert_allclose(gradient["w"], expected["w"], atol=1e-5)
    assert 0 < metrics["loss.contrastive"] < loss
