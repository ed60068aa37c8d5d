"""Copying data that user code may edit."""

import copy
from typing import Any

from eval_protocol.models._base import Model


def own_copy(value: Any) -> Any:
    """Like `deepcopy`, but quick enough for every row. Clients and other objects that are not data stay shared."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: own_copy(item) for key, item in value.items()}
    if isinstance(value, list):
        return [own_copy(item) for item in value]
    if isinstance(value, Model):
        value = copy.copy(value)
        vars(value).update(own_copy(vars(value)))
        if value.__pydantic_extra__:
            value.__pydantic_extra__.update(own_copy(value.__pydantic_extra__))
    return value.copy() if isinstance(value, set) else value
