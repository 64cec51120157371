"""Pre-train text encoders the ERNIE 2.0 way: `prepare`, `pretrain`, `export`."""

import importlib
from typing import TYPE_CHECKING, Any

from ernie_jax.errors import DivergedError, Outage, Stopped, UserError

if TYPE_CHECKING:
    from ernie_jax.workflows.check import check
    from ernie_jax.workflows.demo import demo
    from ernie_jax.workflows.dialogue import Speaker, evaluate_dialogue, train_dialogue
    from ernie_jax.workflows.embed import embed
    from ernie_jax.workflows.evaluate import evaluate
    from ernie_jax.workflows.export import export
    from ernie_jax.workflows.finetune import finetune
    from ernie_jax.workflows.meta_prompt import meta_prompt
    from ernie_jax.workflows.plan import plan
    from ernie_jax.workflows.predict import predict
    from ernie_jax.workflows.prepare import prepare
    from ernie_jax.workflows.pretrain import pretrain
    from ernie_jax.workflows.report import report
    from ernie_jax.workflows.show import show

__version__ = "0.1.0"
__all__ = [
    "DivergedError",
    "Outage",
    "Speaker",
    "Stopped",
    "UserError",
    "check",
    "demo",
    "embed",
    "evaluate",
    "evaluate_dialogue",
    "export",
    "finetune",
    "meta_prompt",
    "plan",
    "predict",
    "prepare",
    "pretrain",
    "report",
    "show",
    "train_dialogue",
]


def __getattr__(name: str) -> Any:
    """Imports a workflow on first use, so that each command loads only what it needs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "dialogue" if name in ("Speaker", "evaluate_dialogue", "train_dialogue") else name
    return getattr(importlib.import_module(f"ernie_jax.workflows.{module}"), name)
