"""Pre-train text encoders the ERNIE 2.0 way: `prepare`, `pretrain`, `export`."""

import importlib
from typing import TYPE_CHECKING, Any

from ernie_jax.errors import DivergedError, Outage, Stopped, UserError

if TYPE_CHECKING:
    from ernie_jax.model.config import EncoderConfig
    from ernie_jax.model.encoder import Encoder
    from ernie_jax.model.model import Model
    from ernie_jax.workflows.batches import batches
    from ernie_jax.workflows.check import check
    from ernie_jax.workflows.demo import demo
    from ernie_jax.workflows.dialogue import Speaker, evaluate_dialogue, train_dialogue
    from ernie_jax.workflows.embed import embed
    from ernie_jax.workflows.evaluate import evaluate
    from ernie_jax.workflows.export import export
    from ernie_jax.workflows.finetune import finetune
    from ernie_jax.workflows.load import load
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
    "Encoder",
    "EncoderConfig",
    "Model",
    "Outage",
    "Speaker",
    "Stopped",
    "UserError",
    "batches",
    "check",
    "demo",
    "embed",
    "evaluate",
    "evaluate_dialogue",
    "export",
    "finetune",
    "load",
    "meta_prompt",
    "plan",
    "predict",
    "prepare",
    "pretrain",
    "report",
    "show",
    "train_dialogue",
]
# Any other public name is a function in the module of `workflows` that has its name.
_MODULES = {
    "Encoder": "model.encoder",
    "EncoderConfig": "model.config",
    "Model": "model.model",
    **dict.fromkeys(("Speaker", "evaluate_dialogue", "train_dialogue"), "workflows.dialogue"),
}


def __getattr__(name: str) -> Any:
    """Imports a name on first use, so that each command loads only what it needs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"ernie_jax.{_MODULES.get(name, f'workflows.{name}')}")
    return getattr(module, name)
