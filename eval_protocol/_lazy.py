"""Packages whose names are imported on first use, since the pytest plugin loads in every test run of a project."""

import importlib
import sys
from types import ModuleType

from eval_protocol._collector import fewer_collections


def export_lazily(package: str, sources: dict[str, list[str]]) -> None:
    """Give `package` the names that `sources` lists under each module."""
    homes = {name: module for module, names in sources.items() for name in names}

    class LazyPackage(ModuleType):
        def __getattr__(self, name: str) -> object:
            if name not in homes:
                raise AttributeError(f"module {package!r} has no attribute {name!r}")
            with fewer_collections():
                value = vars(self)[name] = getattr(importlib.import_module(homes[name]), name)
            return value

        def __setattr__(self, name: str, value: object) -> None:
            # Importing a submodule binds it here, and `evaluation_test` is both a submodule and the function.
            if not (name in homes and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

        def __dir__(self) -> list[str]:
            return sorted({*vars(self), *homes})

    sys.modules[package].__class__ = LazyPackage
