"""Importing a package that the core install does not bring."""

import importlib
from typing import Any

from eval_protocol.exceptions import MissingDependencyError


def require(module: str, *, purpose: str, install: str) -> Any:
    """Import `module`, or say that `purpose` needs `pip install {install}`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingDependencyError(
            f"{purpose} needs {error.name or module}, which is not installed. Run: pip install {install}"
        ) from error
