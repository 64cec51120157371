"""Checking for an optional package without importing it."""

from importlib.util import find_spec

from ernie_jax.errors import require


def require_extra(extra: str, needed_by: str) -> None:
    """Raises a `UserError` with the install command unless the package `extra` is installed."""
    spec = find_spec(extra)
    # A plain folder of that name, such as the one with W&B's logs, has a spec but no origin.
    require(bool(spec and spec.origin), f'{needed_by} needs {extra}: pip install ".[{extra}]".')
