"""Writes api.md from the public docstrings: python docs/make_api.py"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ernie_jax
from ernie_jax.adapt.loaded import LoadedModel
from ernie_jax.train.callbacks import Callback
from ernie_jax.train.curriculum import Curriculum
from ernie_jax.workflows.report import report

PAGE = Path(__file__).with_name("api.md")
# The members of each class that are meant for users.
MEMBERS = {
    LoadedModel: "predict embed fill_mask encoder tokenizer",
    Curriculum: "batch steps token_counts",
    Callback: "on_start needs_state on_step close",
    ernie_jax.Encoder: "__call__",
    ernie_jax.Model: "loss",
    ernie_jax.Speaker: "reply",
}


def _signature(function: Any) -> str:
    """Returns the parameters and their defaults, without their types."""
    signature = inspect.signature(function.__init__ if isinstance(function, type) else function)
    plain = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    text = str(inspect.Signature(plain))
    return re.sub(r"=Backend\(.*?remat=False\)", "=Backend()", text)


def _markdown(docstring: str) -> str:
    """Turns a Google-style docstring's sections into lists."""
    text = re.sub(r"\n {8}", " ", docstring).replace("Args:\n", "")
    text = re.sub(r"^(Returns|Raises):\n {4}", r"**\1:** ", text, flags=re.M)
    return re.sub(r"^ {4}", "", re.sub(r"^ {4}(\w+):", r"- `\1`:", text, flags=re.M), flags=re.M)


def _entry(name: str, thing: Any, level: int = 2, is_called: bool = True) -> Iterator[str]:
    yield f"{'#' * level} {name}".replace("__call__", "`__call__`")
    if is_called and callable(thing):
        yield f"```text\n{name.removesuffix('.__call__')}{_signature(thing)}\n```"
    yield _markdown(inspect.getdoc(thing) or "")
    for member in MEMBERS.get(thing, "").split():
        yield from _entry(f"{name}.{member}", getattr(thing, member), level + 1)


def render() -> str:
    parts = ["# Python reference", "`docs/make_api.py` writes this page from the docstrings."]
    for name in sorted(ernie_jax.__all__, key=str.swapcase):
        thing = report if name == "report" else getattr(ernie_jax, name)  # Not the package.
        is_error = isinstance(thing, type) and issubclass(thing, Exception)
        parts += _entry(name, thing, is_called=not is_error)
    for cls in (LoadedModel, Curriculum, Callback):
        parts += _entry(cls.__name__, cls, is_called=False)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
