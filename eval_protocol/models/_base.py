"""What all stored models share: a JSON form that survives any text and any number."""

import json
from collections.abc import ItemsView, KeysView, ValuesView
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

_DEEPEST = 300


def _plain(value: Any) -> Any:
    """A stand-in for a value that JSON has no form for, such as an array or an SDK object."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _jsonable(value: Any, around: tuple[int, ...] = ()) -> Any:
    """The slow way to JSON values. Unlike pydantic's, it lets half a surrogate pair and raw bytes through."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, dict | list | tuple | set | frozenset):
        if len(around) >= _DEEPEST or id(value) in around:
            return "[left out: nested too deeply]"
        around = (*around, id(value))
        if isinstance(value, dict):
            return {key if isinstance(key, str) else str(key): _jsonable(item, around) for key, item in value.items()}
        return [_jsonable(item, around) for item in value]
    if isinstance(value, float) and value - value != 0:
        return json.dumps(value)
    return to_jsonable_python(value, fallback=_plain)


def parse_json(text: bytes) -> Any:
    """`json.loads`, quicker. Half a surrogate pair and very deep nesting still take the slow way."""
    try:
        return from_json(text)
    except ValueError:
        return json.loads(text)


def dump_json(value: Any) -> str:
    """The inverse of `parse_json`, on one line by any definition of a line."""
    try:
        text = to_json(value)
    except PydanticSerializationError:
        return json.dumps(value)
    return text.decode() if text.isascii() else json.dumps(value)


class Model(BaseModel):
    # NaN is written as "NaN", which browsers can parse and which reads back as a float.
    model_config = ConfigDict(ser_json_inf_nan="strings")

    def to_json(self, *, exclude: Any = None) -> str:
        """Strict JSON that can always be encoded as UTF-8."""
        try:
            # A part may point at another part of the whole, unless that one could be left out.
            return self.model_dump_json(
                exclude=exclude, warnings=False, fallback=_plain, context=None if exclude else self
            )
        except PydanticSerializationError:
            return json.dumps(_jsonable(self.model_dump(exclude=exclude, warnings=False)), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The inverse of `to_json`."""
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            return cls.model_validate(json.loads(text))


class KeyedModel(Model):
    """A model that can also be read like a dict."""

    def __getitem__(self, key: str) -> Any:
        return dict(iter(self))[key]

    def __contains__(self, key: object) -> bool:
        return key in dict(iter(self))

    def get(self, key: str, default: Any = None) -> Any:
        return dict(iter(self)).get(key, default)

    def keys(self) -> KeysView[str]:
        return dict(iter(self)).keys()

    def values(self) -> ValuesView[Any]:
        return dict(iter(self)).values()

    def items(self) -> ItemsView[str, Any]:
        return dict(iter(self)).items()
