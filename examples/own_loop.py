"""A training loop of your own, with our batches, model and loss: python own_loop.py CORPUS"""

import sys

import jax
import numpy as np
import optax
from flax import nnx

import ernie_jax
from ernie_jax.data.schema import Batch

settings = {"TRAIN_STEPS": 40, "BATCH_SIZE": 8, "SEQ_LEN": 32}
batches = ernie_jax.batches(
    sys.argv[1],
    gin_files=["models/modern_tiny.gin", "schedules/masking.gin"],
    gin_bindings=settings,
)
model = ernie_jax.Model(batches.run.encoder, batches.heads, rngs=nnx.Rngs(0))
optimizer = nnx.Optimizer(model, optax.adamw(1e-3), wrt=nnx.Param)


@nnx.jit
def train_step(
    model: ernie_jax.Model, optimizer: nnx.Optimizer, batch: Batch, dropout_key: np.uint32
) -> jax.Array:
    loss, gradients = nnx.value_and_grad(lambda model: model.loss(batch, dropout_key)[0])(model)
    optimizer.update(model, gradients)
    return loss


for step in range(1, batches.steps + 1):
    loss = train_step(model, optimizer, batches.batch(step), np.uint32(step))
    print(f"step {step}: loss {loss:.3f}")
