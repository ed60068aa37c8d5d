"""Packages whose names are imported on first use, since the pytest plugin loads in every test run of a project."""

import ast
import importlib
import inspect
import sys
from types import ModuleType

from eval_protocol._collector import importing


def export_lazily(package: str) -> None:
    """Give `package` the names that it imports under `if TYPE_CHECKING:`, so that one list serves mypy and Python."""
    source = ast.parse(inspect.getsource(sys.modules[package]))
    imports = (node for block in source.body if isinstance(block, ast.If) for node in block.body)
    homes = {
        name.name: node.module or "" for node in imports if isinstance(node, ast.ImportFrom) for name in node.names
    }

    class LazyPackage(ModuleType):
        def __getattr__(self, name: str) -> object:
            if name not in homes:
                raise AttributeError(f"module {package!r} has no attribute {name!r}")
            with importing():
                value = vars(self)[name] = getattr(importlib.import_module(homes[name]), name)
            return value

        def __setattr__(self, name: str, value: object) -> None:
            # Importing a submodule binds it here, and `evaluation_test` is both a submodule and the function.
            if not (name in homes and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

        def __dir__(self) -> list[str]:
            return sorted({*vars(self), *homes})

    sys.modules[package].__class__ = LazyPackage
