"""What TPU VMs and GKE share: Google's names for hardware, and checks before anything is billed."""

import math
import os
import re
from collections.abc import Collection
from itertools import combinations_with_replacement
from pathlib import PurePosixPath

from ernie_jax.errors import UserError
from ernie_jax.launch.job import Job
from ernie_jax.train.planning.topology import Topology

# Kubernetes adds a suffix to name each pod, and allows 63 characters.
_NAME = r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?"
_2D_SHAPES = ["1x1", "2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16"]
_3D_SHAPES = ["2x2x1", "2x2x2", "2x2x4", "2x4x4"]
_CUBE_CHIPS = 64


def slice_shape(topology: Topology) -> str:
    """Returns the usual arrangement of a TPU slice's chips, and rejects a size not on offer."""
    flat, chips = topology.family.endswith("e"), topology.per_slice
    shapes = {math.prod(map(int, s.split("x"))): s for s in (_2D_SHAPES if flat else _3D_SHAPES)}
    if chips in shapes:
        return shapes[chips]
    if not flat and chips % _CUBE_CHIPS == 0:
        cubes = chips // _CUBE_CHIPS
        sides = combinations_with_replacement([n for n in range(1, cubes + 1) if cubes % n == 0], 3)
        most_cubic = min((s for s in sides if math.prod(s) == cubes), key=sum)
        return "x".join(str(4 * side) for side in most_cubic)
    cores = topology.chip.cores
    sizes = ", ".join(str(size * cores) for size in shapes)
    more = "join slices, as in 4xv5e-256" if flat else f"take a multiple of {_CUBE_CHIPS * cores}"
    raise UserError(f"A {topology.family} slice has one of the sizes {sizes}; for more, {more}.")


def check(job: Job, *, name: str, image: str, hosts: int, mounts: Collection[str] = ()) -> None:
    if not re.fullmatch(_NAME, name):
        raise UserError(
            f"--name {name!r} must be up to 40 small letters, digits and inner hyphens, "
            "starting with a letter."
        )
    if not re.fullmatch(r"\w[\w./:@-]*", image, re.ASCII):
        raise UserError(f"--image {image!r} cannot name a container image.")
    if job.processes not in (None, hosts):
        raise UserError(f"--processes must be {hosts}, one for each host of the topology.")

    def is_mounted(path: str) -> bool:
        return any(PurePosixPath(path).is_relative_to(mount) for mount in mounts)

    if not (re.match(r"gs://[^/]+/+[^/]", job.out) or is_mounted(job.out)):
        raise UserError(f"--out {job.out} would be lost with its host. Use gs://BUCKET/NAME.")
    for argument in job.arguments[1:]:
        path = re.sub(r"^--(gin_file|init)=|:[\d.]+$", "", argument)
        # A file at an absolute path may also be in the image; a corpus or a model rarely is.
        is_local = os.path.isdir(path) if os.path.isabs(path) else os.path.exists(path)
        if is_local and not is_mounted(path):
            raise UserError(
                f"The hosts cannot see {path} on this machine. "
                "Give a gs:// path, or an absolute path in the image."
            )
