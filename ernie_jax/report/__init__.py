"""What people read: the terminal's output, the HTML report and the model card."""

import importlib
import sys
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    """Once imported, this package takes the name of the function `ernie_jax.report`."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return importlib.import_module("ernie_jax.workflows.report").report(*arguments, **options)


sys.modules[__name__].__class__ = _CallablePackage
