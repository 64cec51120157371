"""`check`, on sound kernels and on broken ones."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import jax.numpy as jnp

from ernie_jax.model.kernels import attention, registry
from ernie_jax.train import kernel_check
from ernie_jax.train.hardware import Hardware

# The command's own sizes are for accelerators. Its rows keep their lengths.
NARROW = {"width": 64, "heads": 1}
SMALL_CHECK = f"""
from dataclasses import replace
from ernie_jax.cli.main import main
from ernie_jax.train import kernel_check

kernel_check._ENCODER = replace(kernel_check._ENCODER, **{NARROW})
main(["check", "--json"])
"""


def test_check_trains_and_resumes_both_blocks_without_tensorflow(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise ImportError('there is no TensorFlow')")
    command, env = [sys.executable, "-c", SMALL_CHECK], os.environ | {"PYTHONPATH": str(tmp_path)}
    del env["XLA_FLAGS"], env["JAX_DISABLE_MOST_OPTIMIZATIONS"]  # As users compile it.
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=env)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert [(row["block"], row["passed"]) for row in report["kernels"]] == [
        ("ernie", True),
        ("modern", True),
        ("modern", True),
    ]
    assert [row["model"] for row in report["training"]] == ["tiny", "modern_tiny"]
    for row in report["training"]:
        assert row["resumed_loss"] == row["last_loss"] < row["first_loss"]
        assert row["tokens_per_second"] > 0


def test_a_broken_kernel_fails(monkeypatch):
    def wide(q, k, v, segments, window):
        return attention.plain(q, k, v, segments, window and window + 1)

    def not_finite(q, k, v, segments, window):
        return q * jnp.nan

    broken = [replace(registry.KERNELS[-1], name=f.__name__, attend=f) for f in (wide, not_finite)]
    monkeypatch.setattr(registry, "KERNELS", broken)
    monkeypatch.setattr(kernel_check, "_ENCODER", replace(kernel_check._ENCODER, **NARROW))
    results = kernel_check.compare_kernels(Hardware.find())
    assert [(r["block"], r["kernel"]) for r in results if r["passed"]] == [("ernie", "wide")]
