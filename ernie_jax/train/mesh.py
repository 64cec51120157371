"""The device mesh, and how every array is sharded over it."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array

from ernie_jax.errors import UserError
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.kernels.registry import Kernel
from ernie_jax.train.config import Run
from ernie_jax.train.hardware import Hardware, slice_of

AnyMesh = Mesh | AbstractMesh
AXES = ("data", "fsdp", "tensor")
ROWS = ("data", "fsdp")

# The first match wins, and weights that match none are replicated on every device.
_RULES = (
    # Heads and feed-forward units are split, so a sublayer needs one sum across devices.
    (r"^encoder\.layers\.\d+\.(query|key|value|gate|up)\.kernel$", P("fsdp", "tensor")),
    (r"^encoder\.layers\.\d+\.(query|key|value|gate|up)\.bias$", P("tensor")),
    (r"^encoder\.layers\.\d+\.(output|down)\.kernel$", P("tensor", "fsdp")),
    (r"^encoder\.tokens$", P("tensor", "fsdp")),
)


def mesh_shape(run: Run, hardware: Hardware) -> tuple[int, ...]:
    """Returns the size of each axis, after checking it against the devices, model and batch."""
    layout, encoder, devices = run.layout, run.encoder, hardware.devices
    data = layout.data if isinstance(layout.data, int) else hardware.slices
    asked = (data, layout.fsdp, layout.tensor)
    fixed = math.prod(size for size in asked if size != -1)
    data, fsdp, tensor = shape = tuple(devices // max(fixed, 1) if n == -1 else n for n in asked)
    divisible = {
        "fsdp": math.gcd(encoder.width, encoder.table_width),
        "tensor": math.gcd(encoder.heads, encoder.padded_vocab_size),
    }
    fits = {axis: _divisors(math.gcd(size, devices)) for axis, size in divisible.items()}
    if asked.count(-1) > 1 or min(shape) < 1 or math.prod(shape) != devices:
        raise UserError(
            f"A mesh of data x fsdp x tensor = {asked} does not fit {devices} device(s). Their "
            f"product must be {devices}: set Layout.data = -1, with fsdp among {fits['fsdp']} "
            f"and tensor among {fits['tensor']}."
        )
    for axis, size in (("tensor", tensor), ("fsdp", fsdp)):
        if size not in fits[axis]:
            raise UserError(
                f"Layout.{axis} = {size} does not divide this model; "
                f"use one of {fits[axis]}, with Layout.data = -1."
            )
    if run.batch_size % (unit := data * fsdp * (layout.microbatches or 1)):
        name = "Run.long_batch_size" if run.long_batch_size == run.batch_size else "BATCH_SIZE"
        raise UserError(
            f"{name} = {run.batch_size} must be a multiple of data x fsdp x microbatches = "
            f"{unit}, such as {-(-run.batch_size // unit) * unit}."
        )
    return shape


def _divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]


def make_mesh(shape: tuple[int, ...], devices: Sequence[Any] | None = None) -> Mesh:
    grid = arrange(shape, devices or jax.devices())
    return Mesh(grid, AXES, axis_types=(AxisType.Auto,) * len(AXES))


def arrange(shape: tuple[int, ...], devices: Sequence[Any]) -> np.ndarray:
    """Arranges the devices so that slices differ along the data axis, which sends the least."""
    slices: dict[int, list[Any]] = {}
    for device in devices:
        slices.setdefault(slice_of(device), []).append(device)
    # Where there are too few replicas for that, they go on along the next axes.
    across, left = [], len(slices)
    for size in shape:
        across.append(math.gcd(size, left))
        left //= across[-1]
    within = [size // parts for size, parts in zip(shape, across, strict=True)]
    blocks = [
        mesh_utils.create_device_mesh(within, slices[number], allow_split_physical_axes=True)
        for number in sorted(slices)
    ]
    return np.reshape(blocks, across + within).transpose(0, 3, 1, 4, 2, 5).reshape(shape)


def place_weights(shapes: Any, mesh: AnyMesh) -> Any:
    """Gives a sharding to each weight, and to each optimizer moment under a weight's name."""

    def place(path: tuple[Any, ...], leaf: Any) -> jax.ShapeDtypeStruct:
        name = str(getattr(path[-1], "key", ""))
        spec = next((spec for pattern, spec in _RULES if re.search(pattern, name)), P())
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map_with_path(place, shapes)


def row_parts(mesh: AnyMesh) -> int:
    """Returns the number of shards that a batch's rows are split into."""
    return math.prod(mesh.shape[axis] for axis in ROWS)


def by_rows(mesh: AnyMesh) -> NamedSharding:
    return NamedSharding(mesh, P(ROWS))


def local_rows(mesh: AnyMesh, count: int) -> np.ndarray:
    """Returns the rows of a global batch that this host's devices hold."""
    parts = by_rows(mesh).addressable_devices_indices_map((count,)).values()
    return np.unique(np.concatenate([np.arange(count)[part] for part in parts]))


def place_rows(tree: Any, mesh: AnyMesh, count: int = 0) -> Any:
    """Puts a host's `local_rows` on its devices. Several hosts give their global `count`."""

    def place(x: np.ndarray) -> Array:
        rows = count if jax.process_count() > 1 else len(x)
        return jax.make_array_from_process_local_data(by_rows(mesh), x, (rows, *x.shape[1:]))

    return jax.tree.map(place, tree)


def summed_over_rows(function: Callable[[Any, Any], Any], mesh: AnyMesh) -> Callable[..., Any]:
    """Shards a `function(shared, rows)` whose results add up over the rows.

    Where every device has the whole model, each runs it alone and the results are added once.
    Left to itself, the compiler would exchange a gradient at each use of a weight and in each
    microbatch.
    """
    if not _only_data(mesh):
        return function

    def summed(shared: Any, rows: Any) -> Any:
        return jax.lax.psum(function(shared, rows), "data")

    return jax.shard_map(summed, mesh=mesh, in_specs=(P(), P(ROWS)), out_specs=P(), check_vma=False)


def mapped_over_rows(function: Callable[[Any, Any], Any], mesh: AnyMesh) -> Callable[..., Any]:
    """Shards a `function(shared, rows)` that has a result for each row."""
    if not _only_data(mesh):
        return function
    specs = P(), P(ROWS)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=P(ROWS), check_vma=False)


def _only_data(mesh: AnyMesh) -> bool:
    return mesh.size == mesh.shape["data"]


def make_backend(kernel: Kernel, dtype: str, remat: bool, mesh: AnyMesh) -> Backend:
    """Builds the backend for use within `summed_over_rows` or `mapped_over_rows`."""
    rows, heads, shared = P(ROWS), P(ROWS, None, "tensor"), P()

    def on_each_device(function: Callable[..., Array], *inputs: P) -> Callable[..., Array]:
        """Runs a fused kernel on each device's shard, since the compiler cannot partition it."""
        if _only_data(mesh):
            return function
        return jax.shard_map(
            function, mesh=mesh, in_specs=inputs, out_specs=inputs[0], check_vma=False
        )

    def attend(q: Array, k: Array, v: Array, segments: Array, window: int | None) -> Array:
        # A generator may have too few heads to split.
        split = rows if q.shape[2] % mesh.shape["tensor"] else heads
        run = on_each_device(partial(kernel.attend, window=window), split, split, split, rows)
        return run(q, k, v, segments)

    def add_norm(x: Array, update: Array, weights: Any, rng: Any, *settings: float) -> Array:
        if (fused := kernel.add_norm) is None or mesh.shape["tensor"] > 1:
            return plain.add_norm(x, update, weights, rng, *settings)
        run = on_each_device(lambda *arrays: fused(*arrays, *settings), rows, rows, shared, rows)
        return run(x, update, weights, rng)

    def activate(x: Array, bias: Array, name: str) -> Array:
        if kernel.gelu is None or name != "gelu_pytorch_tanh" or mesh.shape["tensor"] > 1:
            return plain.activate(x, bias, name)
        return on_each_device(kernel.gelu, rows, shared)(x, bias)

    def pin(spec: P) -> Callable[[Array], Array]:
        if _only_data(mesh):
            return lambda x: x
        return lambda x: jax.lax.with_sharding_constraint(x, NamedSharding(mesh, spec))

    plain = Backend()
    return Backend(dtype, attend, add_norm, activate, pin(rows), pin(shared), remat)
