"""An observation in two forms: one for the user's code to read, and JSON for the row."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from eval_protocol.environments._images import image_url, is_bitmap


class Record(dict[str, Any]):
    """A dict whose keys are also attributes, at any depth."""

    def __getitem__(self, key: str) -> Any:
        return readable(super().__getitem__(key))

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no field {name!r}. The fields are: {', '.join(map(str, self))}")
        return self[name]

    def get(self, key: str, default: Any = None) -> Any:
        return readable(super().get(key, default))

    def model_dump(self, **_: Any) -> dict[str, Any]:
        """Code written for OpenEnv's typed clients calls this."""
        return dict(self)


def readable(value: Any) -> Any:
    """`value`, with its fields open to both `value.name` and `value["name"]`."""
    if type(value) is dict:
        return Record(value)
    if type(value) is list and value and _has_fields(value[0]):
        return [readable(item) for item in value]
    if not _has_fields(value) or hasattr(value, "__getitem__"):
        return value
    # A copy in a subclass, rather than a proxy, so that `isinstance`, `vars` and `asdict` still work on it.
    keyed = copy.copy(value)
    for name, item in (fields_of(value) or {}).items():
        if (wrapped := readable(item)) is not item and name not in (getattr(value, "model_extra", None) or ()):
            object.__setattr__(keyed, name, wrapped)
    object.__setattr__(keyed, "__class__", _with_keys(value.__class__))
    return keyed


@functools.lru_cache(256)
def _with_keys(kind: type) -> type:
    def item(self: Any, key: str) -> Any:
        return readable((fields_of(self) or {})[key])

    def get(self: Any, key: str, default: Any = None) -> Any:
        return readable((fields_of(self) or {}).get(key, default))

    methods: dict[str, Any] = {"__getitem__": item, "get": getattr(kind, "get", get)}
    names = {"__slots__": (), "__module__": kind.__module__, "__qualname__": kind.__qualname__}
    return type(kind.__name__, (kind,), methods | names)


def _has_fields(value: Any) -> bool:
    return isinstance(value, dict | BaseModel) or dataclasses.is_dataclass(type(value))


def fields_of(value: Any) -> Mapping[str, Any] | None:
    """The named fields of a mapping, a model, a dataclass or a plain object that has no text of its own."""
    if isinstance(value, dict | Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(BaseModel.__iter__(value))
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "__dict__") and not any("__str__" in vars(kind) for kind in type(value).__mro__[:-1]):
        return {name: item for name, item in vars(value).items() if not name.startswith("_")}
    return None


def has_bitmap(value: Any) -> bool:
    fields = fields_of(value)
    return is_bitmap(value) if fields is None else any(map(is_bitmap, fields.values()))


def plain(value: Any, depth: int = 32) -> Any:
    """A JSON copy, with pictures as data URLs. An environment may go on changing the object that it returned."""
    if type(value) is dict and depth:
        return {str(name): plain(item, depth - 1) for name, item in value.items()}
    if isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, (int, float)):
        return value
    if url := image_url(value):
        return url
    if isinstance(value, str):
        return value
    if depth == 0:
        return "..."
    if isinstance(value, list | tuple):
        return [plain(item, depth - 1) for item in value]
    if hasattr(type(value), "tolist"):
        return value.tolist()
    if (fields := fields_of(value)) is not None:
        return {str(name): plain(item, depth - 1) for name, item in fields.items()}
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")
