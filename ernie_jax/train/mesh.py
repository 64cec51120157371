"""The device mesh, and where every array lies on it."""

import math
import re
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array

from ernie_jax.errors import UserError
from ernie_jax.model.backend import Backend
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.kernels import Kernel
from ernie_jax.train.config import Layout

AnyMesh = Mesh | AbstractMesh
AXES = ("data", "fsdp", "tensor")
ROWS = ("data", "fsdp")

# The first match wins, and weights that match none are whole on every device.
_RULES = (
    # Heads and feed-forward units are split, so a sublayer needs one sum across devices.
    (r"\.(query|key|value|up)\.kernel$", P("fsdp", "tensor")),
    (r"\.(query|key|value|up)\.bias$", P("tensor")),
    (r"\.(output|down)\.kernel$", P("tensor", "fsdp")),
    (r"^encoder\.tokens$", P("tensor", "fsdp")),
)


def mesh_shape(layout: Layout, devices: int, encoder: EncoderConfig, rows: int) -> tuple[int, ...]:
    """The size of each axis, if they fit the devices, the model and the batch."""
    asked = (layout.data, layout.fsdp, layout.tensor)
    fixed = math.prod(size for size in asked if size != -1)
    data, fsdp, tensor = shape = tuple(devices // max(fixed, 1) if n == -1 else n for n in asked)
    if asked.count(-1) > 1 or min(shape) < 1 or math.prod(shape) != devices:
        raise UserError(
            f"A mesh of data x fsdp x tensor = {asked} does not fit {devices} device(s). "
            f"Their product must be {devices}; one of them may be -1."
        )
    for name, size, whole in (
        ("tensor", tensor, math.gcd(encoder.heads, encoder.padded_pieces)),
        ("fsdp", fsdp, encoder.width),
    ):
        if whole % size:
            fits = [n for n in range(1, devices + 1) if whole % n == devices % n == 0]
            raise UserError(
                f"Layout.{name} = {size} does not divide this model; use one of {fits}."
            )
    if rows % (unit := data * fsdp * (layout.microbatches or 1)):
        raise UserError(
            f"BATCH_SIZE = {rows} must be a multiple of data x fsdp x microbatches = {unit}, "
            f"such as {-(-rows // unit) * unit}."
        )
    return shape


def make_mesh(shape: tuple[int, ...]) -> Mesh:
    return jax.make_mesh(shape, AXES, (AxisType.Auto,) * len(AXES))


def place_weights(shapes: Any, mesh: AnyMesh) -> Any:
    """Gives a sharding to each weight, and to each optimizer moment under a weight's name."""

    def place(path: tuple[Any, ...], leaf: Any) -> jax.ShapeDtypeStruct:
        name = str(getattr(path[-1], "key", ""))
        spec = next((spec for pattern, spec in _RULES if re.search(pattern, name)), P())
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map_with_path(place, shapes)


def by_rows(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, P(ROWS))


def make_backend(kernel: Kernel, dtype: str, remat: bool, mesh: AnyMesh) -> Backend:
    rows, heads, whole = P(ROWS), P(ROWS, None, "tensor"), P()

    def on_each_device(function: Callable[..., Array], *inputs: P) -> Callable[..., Array]:
        """The compiler cannot split a fused kernel, so each device runs it on its own share."""
        return jax.shard_map(
            function, mesh=mesh, in_specs=inputs, out_specs=inputs[0], check_vma=False
        )

    def attend(q: Array, k: Array, v: Array, segments: Array) -> Array:
        return on_each_device(kernel.attend, heads, heads, heads, rows)(q, k, v, segments)

    def add_norm(x: Array, update: Array, weights: Any, noise: Any, *settings: float) -> Array:
        if (fused := kernel.add_norm) is None or mesh.shape["tensor"] > 1:
            return plain.add_norm(x, update, weights, noise, *settings)
        run = on_each_device(lambda *arrays: fused(*arrays, *settings), rows, rows, whole, rows)
        return run(x, update, weights, noise)

    def activate(x: Array, bias: Array, name: str) -> Array:
        if kernel.gelu is None or name != "gelu_pytorch_tanh" or mesh.shape["tensor"] > 1:
            return plain.activate(x, bias, name)
        return on_each_device(kernel.gelu, rows, whole)(x, bias)

    def pin(spec: P) -> Callable[[Array], Array]:
        return lambda x: jax.lax.with_sharding_constraint(x, NamedSharding(mesh, spec))

    plain = Backend()
    return Backend(dtype, attend, add_norm, activate, pin(rows), pin(whole), remat)
