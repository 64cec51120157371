"""Comparing each kernel that the hardware supports with plain float32 attention."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from ernie_jax.data.schema import UNSCORED, Batch, Head, Targets
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.kernels import attention, registry
from ernie_jax.model.parameters import Parameters, initialize
from ernie_jax.train import mesh, step
from ernie_jax.train.hardware import Hardware
from ernie_jax.train.pretraining import pretraining_loss
from ernie_jax.train.trainer import define_model

_ENCODER = EncoderConfig(layers=2, width=256, heads=4, vocab_size=256)
_HEADS = (Head("tags", "token", 8),)
# The longest rows have several windows, and are past the length at which masks are split.
_CASES = ("ernie", 512), ("modern", 512), ("modern", 1024)
_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.05}


def _dense_attention(q: Any, k: Any, v: Any, segments: Any, window: int | None) -> Any:
    places = jax.numpy.arange(q.shape[1])
    mask = attention.same_example(segments) & attention.within(window, places, places)
    return jax.nn.dot_product_attention(q, k, v, mask=mask, implementation="xla")


_REFERENCE = registry.Kernel("dense", _dense_attention, lambda setting: None)


def compare_kernels(hardware: Hardware) -> Iterator[dict[str, Any]]:
    """Yields each kernel's largest relative error, in the loss or in any weight's gradient."""
    dtype = hardware.dtype
    for block, length in _CASES:
        encoder, batch = replace(_ENCODER, block=block, positions=length), _packed_rows(length)
        with jax.default_matmul_precision("highest"):
            expected = _loss_and_gradient(encoder, batch, _REFERENCE, "float32")
        setting = registry.Setting(hardware.platform, hardware.capability, dtype, length, encoder)
        for kernel in registry.supported(setting):
            found = _loss_and_gradient(encoder, batch, kernel, dtype)
            error = np.max(
                [
                    np.linalg.norm(found[name] - values) / np.linalg.norm(values)
                    for name, values in expected.items()
                    if values.any()
                ]
            )
            result = {"kernel": kernel.name, "block": block, "length": length, "dtype": dtype}
            yield result | {"error": float(error), "passed": bool(error < _TOLERANCES[dtype])}


def _packed_rows(length: int) -> Batch:
    """Builds three rows: one full example, several of odd lengths with padding, and none."""
    sizes: list[list[int]] = [[length], [3, 61, 65, length // 2 + 1, 70], []]
    segments, positions = np.zeros((2, len(sizes), length), np.int32)
    for row, own in enumerate(sizes):
        segments[row, : sum(own)] = np.repeat(np.arange(1, len(own) + 1), own)
        positions[row, : sum(own)] = [place for size in own for place in range(size)]
    tokens = np.random.default_rng(0).integers(
        _ENCODER.vocab_size, size=segments.shape, dtype=np.int32
    )
    labels = np.where(segments > 0, np.roll(tokens, 1, 1) % _HEADS[0].classes, UNSCORED)
    rows = np.arange(len(sizes), dtype=np.int32)
    targets = {_HEADS[0].name: Targets(None, labels)}
    return Batch(tokens, positions, 0 * tokens, segments, 0 * rows, rows, targets)


def _loss_and_gradient(
    encoder: EncoderConfig, batch: Batch, kernel: registry.Kernel, dtype: str
) -> Parameters:
    """Computes the loss and gradient with dropout, whose masks are the same for every kernel."""
    grid = mesh.make_mesh((1, 1, 1), jax.local_devices()[:1])
    model_def = define_model(encoder, _HEADS)
    loss_fn = pretraining_loss(model_def, _HEADS, mesh.make_backend(kernel, dtype, False, grid))
    gradients = jax.jit(partial(step.gradients, loss_fn, mesh=grid))
    weights = initialize(model_def.shapes, 0, 0.05)
    gradient, metrics, _ = gradients(weights, step.Inputs(batch, 0, np.uint32(7)))
    found: Parameters = jax.device_get({**gradient, "loss": metrics["loss"]})
    return found
