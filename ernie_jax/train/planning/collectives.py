"""What a compiled step sends between devices, read from the compiler's text."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

_KINDS = "all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute"
_CALL = re.compile(rf" = (.*?) ({_KINDS})(?:-start)?\((.*)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")


class Collective(NamedTuple):
    kind: str
    size: int  # The bytes of the whole arrays, over all the times that it runs in a step.
    group: Sequence[int]  # Some devices that take part together.


class Traffic(NamedTuple):
    """The bytes that one device sends in a step."""

    near: float  # Within its slice or node.
    far: float


def collectives(program: str, devices: int, loop_turns: int) -> Iterator[Collective]:
    for result, kind, rest in _CALL.findall(program):
        group = _first_group(rest, devices)
        size = sum(
            int(bits or 8) // 8 * math.prod(_numbers(shape))
            for bits, shape in _ARRAY.findall(result)
        )
        size *= len(group) if kind == "reduce-scatter" else 1
        yield Collective(kind, size * (loop_turns if "/while/" in rest else 1), group)


def traffic(found: Sequence[Collective], per_slice: int) -> Traffic:
    """Estimates the traffic of ring algorithms, first within each slice and then between them."""
    near = far = 0.0
    for kind, size, group in found:
        slices = len({device // per_slice for device in group})
        members = len(group) / slices
        sent = size * {"all-reduce": 2, "collective-permute": 2}.get(kind, 1)
        near += sent * (1 - 1 / members)
        far += sent / members * (1 - 1 / slices)
    return Traffic(near, far)


def _first_group(call: str, devices: int) -> Sequence[int]:
    """Parses a replica group, which XLA writes as a list, an iota or some axes of a mesh."""
    if listed := re.search(r"(?:replica_groups|source_target_pairs)=\{\{([\d,]+)\}", call):
        return _numbers(listed[1])
    if counted := re.search(r"replica_groups=\[\d+,(\d+)\]<=\[([\d,]+)\](?:T\(([\d,]+)\))?", call):
        return list(_count(counted[2], counted[3])[: int(counted[1])])
    mesh = r"mesh\[(.*?)\](?:, device_ids=\(\[([\d,]+)\](?:T\(([\d,]+)\))?\))? \{(.*?)\}"
    if not (named := re.search(mesh, call)):
        return range(devices)
    sizes = {axis: int(size) for axis, size in re.findall(r"'(\w+)'=(\d+)", named[1])}
    grid = _count(named[2] or str(devices), named[3]).reshape(list(sizes.values()))
    chosen = dict.fromkeys(sizes, slice(1))
    for axis, before, size in re.findall(r"'(\w+)'(?::\((\d+)\)(\d+))?", named[4]):
        span = sizes[axis] // int(before or 1)
        chosen[axis] = slice(0, span, span // int(size or span))
    return list(grid[tuple(chosen.values())].ravel())


def _count(shape: str, order: str | None) -> np.ndarray:
    grid = np.arange(math.prod(_numbers(shape))).reshape(_numbers(shape))
    return grid.transpose(_numbers(order) if order else range(grid.ndim)).ravel()


def _numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",") if number]
