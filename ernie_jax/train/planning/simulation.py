"""Lowering the real step on abstract state, to find its needs without the hardware."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from ernie_jax.data.schema import Batch, Head
from ernie_jax.train import mesh as meshes
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.planning.collectives import Collective, collectives
from ernie_jax.train.pretraining import pretrainer
from ernie_jax.train.step import Inputs
from ernie_jax.train.trainer import Trainer

# Only the partitioned program is wanted, not fast machine code.
_QUICKLY = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
_MOST_QUERIES = 512  # The plain kernel never holds the scores of more at once.


class Memory(NamedTuple):
    """Bytes on one device."""

    state: int  # Weights and optimizer moments.
    gradients: int
    activations: int  # An estimate: the compiler may keep more, or less.


class SimulatedStep(NamedTuple):
    kernel: str
    dtype: str
    microbatches: int
    weights: int
    memory: Memory
    collectives: list[Collective]
    compiled_memory: int | None  # The compiler's own total, where the devices are real.


def simulate(
    run: Run, heads: Sequence[Head], batch: Batch, hardware: Hardware | None
) -> SimulatedStep:
    """Lowers the step for simulated `hardware`, or this machine's. `batch` may have any size."""
    if hardware is None:
        return _simulate(run, heads, batch, Hardware.find(), is_real=True)
    # JAX fixes its devices when it starts, so this takes a process of its own.
    simulated = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(hardware.devices)}
    with ProcessPoolExecutor(1, env=simulated) as pool:
        work = pool.submit(_simulate, replace(run, objectives=()), heads, batch, hardware, False)
        result: SimulatedStep = work.result()
    return result


def _simulate(
    run: Run, heads: Sequence[Head], batch: Batch, hardware: Hardware, is_real: bool
) -> SimulatedStep:
    mesh = meshes.make_mesh(meshes.mesh_shape(run, hardware))
    trainer = pretrainer(run, heads, hardware, mesh)
    compiled_memory = None
    if is_real:
        about = lower(trainer, batch).compile().memory_analysis()
        compiled_memory = about.argument_size_in_bytes + about.temp_size_in_bytes
    # JAX asks cuDNN for its version, and a laptop has none.
    with mock.patch("jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91200):
        lower(trainer, batch)
        memory = memory_of(trainer, batch)
    return SimulatedStep(
        trainer.kernel.name,
        trainer.backend.dtype,
        trainer.microbatches,
        trainer.weights,
        memory,
        collectives_of(trainer, batch) if mesh.size > 1 else [],
        compiled_memory,
    )


def lower(trainer: Trainer, batch: Batch) -> Any:
    """Lowers the step for the trainer's hardware, whatever kind of device its mesh holds."""
    inputs = Inputs(_abstract(batch, trainer.run.batch_size, trainer), np.float32(0), np.uint32(0))
    platform = "cuda" if trainer.hardware.capability else trainer.hardware.platform
    return trainer.step.trace(trainer.abstract, inputs).lower(lowering_platforms=(platform,))


def collectives_of(trainer: Trainer, batch: Batch) -> list[Collective]:
    """Lists the step's collectives. It compiles plain attention, which has the same ones."""
    run, devices = trainer.run, trainer.mesh.size
    layout = replace(run.layout, attention="xla", microbatches=trainer.microbatches, dtype=None)
    here = Hardware.find()
    plain = pretrainer(replace(run, layout=layout), trainer.heads, here, trainer.mesh)
    program = lower(plain, batch).compile(_QUICKLY).as_text()
    return list(collectives(program, devices, trainer.microbatches))


def memory_of(trainer: Trainer, batch: Batch) -> Memory:
    run, shape = trainer.run, trainer.mesh.shape
    replicas, tensor = shape["data"] * shape["fsdp"], shape["tensor"]
    rows = run.batch_size // replicas // trainer.microbatches
    once, twice = (_saved(trainer, batch, replicas * n) for n in (1, 2))
    saved = (2 * once - twice) / tensor + (twice - once) / replicas * rows

    # What lives only briefly: one layer's arrays and gradients, or four copies of the logits.
    encoder, length, size = run.encoder, run.seq_len, jnp.dtype(trainer.backend.dtype).itemsize
    scores = 8 * encoder.heads * min(length, _MOST_QUERIES) * (trainer.kernel.name == "xla")
    units = 8 * encoder.width + (2 + encoder.is_modern) * encoder.feed_forward
    layer = length * (size * units + scores) / tensor
    slots = sum(head.slots(length) for head in trainer.heads if head.predicts_tokens)
    logits = 4 * size * slots * encoder.padded_vocab_size / tensor
    brief = rows * max(layer * (1 + run.layout.remat), logits)

    gradients = _bytes_on_a_device(trainer.abstract.parameters) * min(2, trainer.microbatches)
    return Memory(_bytes_on_a_device(trainer.abstract), gradients, int(saved + brief))


def _saved(trainer: Trainer, batch: Batch, rows: int) -> float:
    """Returns the bytes that the forward pass over `rows` saves for the backward pass."""

    def forward(parameters: Any, batch: Batch) -> Any:
        def loss(weights: Any) -> Any:
            return trainer.loss_fn.loss(weights, None, batch, trainer.loss_fn.count(batch), key)[0]

        key: Any = np.uint32(0)
        return jax.vjp(loss, parameters)[1]

    inputs = trainer.model_def.shapes, _abstract(batch, rows, trainer)
    traced = jax.make_jaxpr(forward)(*inputs).jaxpr
    wanted, kept = set(map(id, traced.outvars)), []
    for equation in traced.eqns:
        # The compiler keeps no second view of an array, and makes masks and constants again.
        is_view = equation.primitive.name == "reshape" and id(equation.invars[0]) in wanted
        if not is_view and equation.params.get("name") != "_where":
            kept += [v.aval for v in equation.outvars if id(v) in wanted and v.aval.dtype != bool]
    tensor, wide = trainer.mesh.shape["tensor"], trainer.run.encoder.feed_forward
    return sum(
        a.size * a.dtype.itemsize / (tensor if a.ndim > 3 or a.shape[2:] == (wide,) else 1)
        for a in kept
    )


def _abstract(batch: Batch, rows: int, trainer: Trainer) -> Any:
    place = meshes.by_rows(trainer.mesh)
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype, sharding=place), batch
    )


def _bytes_on_a_device(tree: Any) -> int:
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)
