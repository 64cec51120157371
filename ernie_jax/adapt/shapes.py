"""Bucketing the shapes of batches, since each new shape is compiled."""

from collections.abc import Sequence

from ernie_jax.data.packing import Packed, Shape

_LENGTH_UNIT = 64  # Every attention kernel but the TPU's supports multiples of this.
_SLOT_UNIT = 4
_SHORTEST_SOURCE = 32


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def row_length(lengths: Sequence[int], platform: str = "") -> int:
    """Returns the shortest row length that fits every example, since attention is quadratic."""
    return round_up(max(lengths), 2 * _LENGTH_UNIT if platform == "tpu" else _LENGTH_UNIT)


def source_length(length: int, limit: int) -> int:
    """Returns the length to pad a decoder's sources to."""
    return min(limit, max(_SHORTEST_SOURCE, _power_of_two(length)))


def slots_for(rows: Packed) -> int:
    return round_up(max(map(len, rows)), _SLOT_UNIT)


def batch_rows(count: int, devices: int, limit: int) -> int:
    """Returns the rows per batch, for `count` rows in all and at most `limit` per device."""
    return devices * max(1, min(limit, _power_of_two(-(-count // devices))))


def _power_of_two(minimum: int) -> int:
    return 1 << (minimum - 1).bit_length()


class Buckets:
    """The shapes that one function has been compiled for."""

    def __init__(self) -> None:
        self.shapes: list[Shape] = []

    def choose(self, needed: Shape) -> Shape:
        """Returns an earlier shape that is not much too large, or else adds the needed one."""
        for shape in self.shapes:
            if (
                needed.rows <= shape.rows <= 4 * needed.rows
                and needed.length <= shape.length <= 2 * needed.length
                and needed.slots <= shape.slots
            ):
                return shape
        self.shapes.append(needed)
        return needed
