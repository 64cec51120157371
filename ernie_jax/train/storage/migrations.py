"""Upgrading the files of an earlier version's run as they are read. The files stay as they are."""

import re
from typing import Any

_RENAMED = {"pieces": "vocab_size"}  # Fields of `EncoderConfig`.
# What version 1 had no setting for, with the values that it worked by.
_ENCODER = {
    "block": "ernie",
    "window": 64,
    "global_every": 3,
    "rotary_base": 160_000.0,
    "local_rotary_base": 10_000.0,
    "attention_bias": False,
}
_OPTIMIZER = {"decay_share": 1.0, "momentum": 0.95, "head_rate": 1.0}
_MASKING = {"mask_share": 0.8, "candidates": 0, "mask_short": False}
_OBJECTIVES: dict[str, dict[str, Any]] = {
    "knowledge_masking": _MASKING,
    "token_masking": _MASKING,
    "replaced_token": _MASKING | {"mask_share": 0.85},
    "sentence_reordering": {"keep_junctions": False},
    "sentence_distance": {"keep_junctions": False},
    "discourse_relation": {"keep_junctions": False},
}
_PRETRAINING = {"compare_parts": False, "long_rows": None, "request": None}


def upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["version"] != 1:
        return manifest
    encoder = {_RENAMED.get(name, name): value for name, value in manifest["encoder"].items()}
    return {
        **manifest,
        **({} if "tuning" in manifest else _PRETRAINING),
        "version": 2,
        "encoder": encoder | _ENCODER,
        "optimizer": manifest["optimizer"] | _OPTIMIZER,
        "objectives": {
            n: own | _OBJECTIVES.get(n, {}) for n, own in manifest["objectives"].items()
        },
        "heads": {
            name: head | {"parts": 0, "candidates": 0} for name, head in manifest["heads"].items()
        },
    }


def upgraded_gin(config: str) -> str:
    """Returns the text of a run's `config.gin` with the current names."""
    return re.sub(
        r"(?<=^EncoderConfig\.)\w+", lambda m: _RENAMED.get(m[0], m[0]), config, flags=re.M
    )
