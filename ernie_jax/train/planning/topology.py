"""Clusters by name, such as `v5e-256` or `h100-64`, and their makers' ratings."""

import re
from typing import NamedTuple

from ernie_jax.errors import UserError


class Chip(NamedTuple):
    platform: str
    kind: str  # As JAX reports it.
    per_host: int
    memory_gb: float
    # One direction, in GB/s a chip: within a slice or node, and between them.
    near_gbps: float
    far_gbps: float
    capability: float = 0
    # Google's names for these count cores, two to a chip.
    cores: int = 1
    largest_slice: int = 4096


# A TPU's links are counted along two axes of its torus. A GPU has a 400 or 200 Gb/s network card.
CHIPS = {
    "v4": Chip("tpu", "TPU v4", 4, 34.4, 180, 6.25, cores=2),
    "v5e": Chip("tpu", "TPU v5 lite", 4, 17.2, 180, 3.125, largest_slice=256),
    "v5p": Chip("tpu", "TPU v5", 4, 102, 360, 6.25, cores=2, largest_slice=6144),
    "v6e": Chip("tpu", "TPU v6 lite", 4, 34.4, 360, 12.5, largest_slice=256),
    "a100": Chip("gpu", "NVIDIA A100", 8, 85.9, 300, 25, capability=8),
    "h100": Chip("gpu", "NVIDIA H100", 8, 85.5, 450, 50, capability=9),
    "h200": Chip("gpu", "NVIDIA H200", 8, 150.8, 450, 50, capability=9),
    "b200": Chip("gpu", "NVIDIA B200", 8, 192, 900, 50, capability=10),
}
MOST_CHIPS = 8192


class Topology(NamedTuple):
    family: str  # A key of CHIPS.
    slices: int  # TPU slices, or GPU nodes.
    per_slice: int  # Chips.

    @classmethod
    def named(cls, name: str) -> "Topology":
        spelt = name.lower().replace("v5litepod", "v5e")
        match = re.fullmatch(r"(?:([1-9]\d{0,5})x)?(\w+)-([1-9]\d{0,5})", spelt)
        if not match or match[2] not in CHIPS:
            raise UserError(
                f"There is no topology {name!r}. Give a family ({', '.join(CHIPS)}) and a size, "
                "as in v5e-256, 4xv5e-256 or h100-64."
            )
        chip, slices = CHIPS[match[2]], int(match[1] or 1)
        chips, odd = divmod(int(match[3]), chip.cores)
        if odd or (chips % chip.per_host and chips not in (1, 2, 4)):
            unit = chip.per_host * chip.cores
            raise UserError(f"The size in {name} must be a multiple of {unit}, for whole hosts.")
        if slices * chips > MOST_CHIPS:
            raise UserError(f"{name} has more than {MOST_CHIPS:,} chips.")
        if chips > (most := chip.per_host if chip.platform == "gpu" else chip.largest_slice):
            if chips % most:
                raise UserError(f"The size in {name} must be a multiple of {most * chip.cores}.")
            slices, chips = slices * chips // most, most
        return cls(match[2], slices, chips)

    @property
    def chip(self) -> Chip:
        return CHIPS[self.family]

    @property
    def chips(self) -> int:
        return self.slices * self.per_slice

    @property
    def hosts_per_slice(self) -> int:
        # Eight chips of the "e" families are one host, but only slices of several can be joined.
        if self.slices == 1 and self.per_slice == 8 and self.family.endswith("e"):
            return 1
        return -(-self.per_slice // self.chip.per_host)

    @property
    def hosts(self) -> int:
        return self.slices * self.hosts_per_slice
