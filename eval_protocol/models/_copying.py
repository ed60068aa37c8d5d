"""Copying data that user code may edit."""

import copy
from typing import Any

from eval_protocol.models._base import Model


def own_copy(value: Any) -> Any:
    """Like `deepcopy`, but quick enough for every row. Clients and other objects that are not data stay shared."""
    try:
        return _copied(value)
    except RecursionError:  # It holds itself, or is nested beyond all use.
        return value


def _copied(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copied(item) for item in value]
    if isinstance(value, Model):
        value = copy.copy(value)
        vars(value).update(_copied(vars(value)))
        if value.__pydantic_extra__:
            value.__pydantic_extra__.update(_copied(value.__pydantic_extra__))
    return value.copy() if isinstance(value, set) else value
