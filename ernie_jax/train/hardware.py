"""What we know of the devices, and the compiler settings that suit them."""

import os
from typing import Any, NamedTuple

import jax

from ernie_jax.io import files
from ernie_jax.train.planning.topology import Topology

# Rated dense bfloat16 TFLOP/s of one JAX device. The first match wins.
_PEAKS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H200 NVL": 835,
    "H100": 989,
    "H200": 989,
    "B200": 2250,
    "A100": 312,
    "L40S": 362,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5": 459,
    "TPU v6 lite": 918,
}
_CPU_TOKENS = 512
_OPTIONS: dict[str, dict[str, Any]] = {
    # cuBLAS is faster than XLA's own matrix products at our shapes, and compiles sooner.
    "gpu": {"xla_gpu_enable_triton_gemm": False},
    # Where the processor has AVX-512.
    "cpu": {"xla_cpu_prefer_vector_width": 512},
}


class Hardware(NamedTuple):
    platform: str  # "cpu", "gpu" or "tpu"
    kind: str
    devices: int
    capability: float = 0  # CUDA's compute capability.
    slices: int = 1  # TPU slices or GPU nodes, between which the network is slow.

    @classmethod
    def find(cls) -> "Hardware":
        device = jax.devices()[0]
        is_cuda = "cuda" in device.client.platform_version.lower()
        capability = float(device.compute_capability) if is_cuda else 0
        slices = len(set(map(slice_of, jax.devices())))
        return cls(device.platform, device.device_kind, jax.device_count(), capability, slices)

    @classmethod
    def of(cls, topology: Topology) -> "Hardware":
        chip = topology.chip
        return cls(chip.platform, chip.kind, topology.chips, chip.capability, topology.slices)

    @property
    def dtype(self) -> str:
        return "float32" if self.platform == "cpu" or 0 < self.capability < 8 else "bfloat16"

    @property
    def peak_flops(self) -> float | None:
        peak = next((peak for name, peak in _PEAKS.items() if name in self.kind), None)
        return peak and peak * 1e12 * self.devices

    def microbatches(self, rows: int, length: int) -> int:
        """Chooses the number of microbatches. A CPU is faster when its arrays fit its cache."""
        most = max(1, rows * length // _CPU_TOKENS) if self.platform == "cpu" else 1
        return max(count for count in range(1, min(most, rows) + 1) if rows % count == 0)

    @property
    def compiler_options(self) -> dict[str, Any]:
        """Our XLA options, without any that the user has set in `XLA_FLAGS`."""
        ours = _OPTIONS.get(self.platform, {})
        return {
            name: on for name, on in ours.items() if name not in os.environ.get("XLA_FLAGS", "")
        }


def slice_of(device: Any) -> int:
    number: int = (
        device.process_index if device.platform == "cpu" else getattr(device, "slice_index", 0)
    )
    return number


def enable_compilation_cache() -> None:
    """Turns JAX's persistent compilation cache on, unless the user has already configured it.

    It holds executable code, so it lives with the user and not in a run that others may share.
    Only the first of several hosts would fill it, and would then wait for the rest to compile.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None and jax.process_count() == 1:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder("xla")))
