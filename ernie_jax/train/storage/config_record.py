"""A run's `config.gin`. It is never loaded unasked, since a downloaded one could import code."""

import ast
import re
import shlex
from pathlib import Path

from ernie_jax.errors import UserError
from ernie_jax.io import files

FILE, _AS_WRITTEN = "config.gin", "config.gin.orig"

_BINDING = re.compile(r"^[ \t]*([\w./]+)[ \t]*=((?:.|\n(?=[ \t]+[^\s=]+[^=\n]*$))*)", re.M)
# A resume cannot change these, so they show an edit even in a folder with no copy to compare.
_FIXED = re.compile(r"BATCH_SIZE|SEQ_LEN|SEED|LEARNING_RATE|TRAIN_STEPS|Optimizer\.\w+")


def keep(folder: Path, config: str) -> None:
    """Writes the operative config once, and later refuses an edit that would have no effect."""
    path, copy = folder / FILE, folder / _AS_WRITTEN
    if not path.exists():
        files.write_text(copy, config)
        files.write_text(path, config)
        return
    there, in_force = _values(_read(path)), _values(config)
    if copy.exists():
        written = _values(_read(copy))
        edited = [name for name, value in there.items() if value != written.get(name, ...)]
    else:
        edited = [name for name in there if _FIXED.fullmatch(name) and there[name] is not None]
    for name in edited:
        if in_force.get(name, there[name]) != there[name]:
            raise UserError(
                f"{path} was edited to say {name} = {there[name]}, but this command has "
                f"{in_force[name]}. Add --gin_file {shlex.quote(str(path))}, or undo the edit."
            )


def _read(path: Path) -> str:
    return files.read_bytes(path).decode("utf-8-sig", "replace")


def _values(config: str) -> dict[str, object]:
    """Parses the bindings by name. Gin continues a long value on indented lines."""
    joined = re.sub(r"\\\r?\n", " ", config)
    return {name: _value(text) for name, text in _BINDING.findall(joined)}


def _value(text: str) -> object:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError):  # A macro or a reference.
        return "".join(re.sub("#.*", "", text).split())
