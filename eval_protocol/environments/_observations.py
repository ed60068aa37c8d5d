"""An observation in two forms: one for the user's code to read, and JSON for the row."""

import dataclasses
from collections.abc import Iterator, Mapping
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


class _Keyed:
    """A typed observation that can also be read by key, and is otherwise itself."""

    def __init__(self, original: Any) -> None:
        self._original = original

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)

    def __getattr__(self, name: str) -> Any:
        return readable(getattr(self._original, name))

    def __getitem__(self, key: str) -> Any:
        return readable(dict(fields_of(self._original) or {})[key])

    def __iter__(self) -> Iterator[str]:
        return iter(fields_of(self._original) or ())

    def get(self, key: str, default: Any = None) -> Any:
        return readable((fields_of(self._original) or {}).get(key, default))

    def __eq__(self, other: object) -> bool:
        return bool(self._original == other)

    def __str__(self) -> str:
        return str(self._original)

    def __repr__(self) -> str:
        return repr(self._original)


def readable(value: Any) -> Any:
    """`value`, with its fields open to both `value.name` and `value["name"]`."""
    if type(value) is dict:
        return Record(value)
    if type(value) is list and value and _has_fields(value[0]):
        return [readable(item) for item in value]
    return _Keyed(value) if _has_fields(value) and not hasattr(type(value), "__getitem__") else value


def _has_fields(value: Any) -> bool:
    return isinstance(value, dict | BaseModel) or dataclasses.is_dataclass(type(value))


def fields_of(value: Any) -> Mapping[str, Any] | None:
    """The named fields of a mapping, a model, a dataclass or a plain object that has no text of its own."""
    if isinstance(value, Mapping):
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
    if isinstance(value, Enum):
        value = value.value
    if value is None or isinstance(value, bool | int | float):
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
