"""Copying data that user code may edit."""

from typing import Any

from eval_protocol.models._base import Model

_UNCHANGING = {str, int, float, bool, type(None)}


def own_copy(value: Any) -> Any:
    """Like `deepcopy`, but quick enough for every row. Clients and other objects that are not data stay shared."""
    try:
        return _copied(value)
    except RecursionError:  # It holds itself, or is nested beyond all use.
        return value


def _copied(value: Any) -> Any:
    if type(value) in _UNCHANGING:
        return value
    if isinstance(value, dict):
        return {key: item if type(item) in _UNCHANGING else _copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [item if type(item) in _UNCHANGING else _copied(item) for item in value]
    if isinstance(value, Model):
        value = value.__copy__()
        vars(value).update(_copied(vars(value)))
        if value.__pydantic_extra__:
            value.__pydantic_extra__.update(_copied(value.__pydantic_extra__))
    return value.copy() if isinstance(value, set) else value
