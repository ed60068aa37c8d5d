"""Actions written as calls, such as `CLICK(x=0.5, y=0.3)`."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, ValidationError, create_model

from eval_protocol.actions._call_pattern import call_pattern, call_signature
from eval_protocol.actions._call_syntax import ArgumentReader, Call
from eval_protocol.actions._format import ActionError, TextFormat, describe_invalid, only_one, shorten
from eval_protocol.exceptions import ConfigurationError

_MOST_CALLS_READ = 20


class CallFormat(TextFormat):
    """One call out of `calls`, which maps each name to its arguments: a dict of types, or a pydantic model.

    `CallFormat({"CLICK": {"x": float, "y": float}, "DONE": {}})` parses `CLICK(x=0.5, y=0.3)` into
    `Call("CLICK", {"x": 0.5, "y": 0.3})`. A model adds defaults and validators, and its docstring goes in the prompt.
    """

    def __init__(
        self, calls: Mapping[str, Mapping[str, Any] | type[BaseModel]], *, thought: bool | int = False
    ) -> None:
        if not isinstance(calls, Mapping) or not calls:
            raise ConfigurationError('CallFormat takes a dict such as {"CLICK": {"x": float}, "DONE": {}}.')
        self._models = {name: _argument_model(name, arguments) for name, arguments in calls.items()}
        self._schemas = {name: model.model_json_schema() for name, model in self._models.items()}
        pattern = "|".join(call_pattern(name, schema) for name, schema in self._schemas.items())
        lines = [
            " - ".join(filter(None, [call_signature(name, schema), " ".join(schema.get("description", "").split())]))
            for name, schema in self._schemas.items()
        ]
        super().__init__(pattern, "\n".join(["one of these calls:", *lines]), thought=thought)

    def _read(self, text: str) -> Call:
        calls: list[Call] = []
        opening, position = re.compile(r"(?<!\w)(\w++) ?\("), 0
        while len(calls) < _MOST_CALLS_READ and (found := opening.search(text, position)):
            position = found.end()
            if name := self._known_name(found[1]):
                reader = ArgumentReader(text, position)
                try:
                    calls.append(self._checked(name, reader.read()))
                except ActionError as error:
                    if found[0].endswith(" ("):
                        continue  # Prose, such as "wait (for now)".
                    signature = call_signature(name, self._schemas[name])
                    raise ActionError(f"{name} is not valid: {error}. Write it as {signature}") from None
                position = reader.position
        if not calls:
            raise ActionError(f"Your reply holds no action. The action is {self._description}")
        return only_one(calls)

    def _known_name(self, written: str) -> str | None:
        if written in self._models:
            return written
        alike = [name for name in self._models if name.casefold() == written.casefold()]
        return alike[0] if len(alike) == 1 else None

    def _checked(self, name: str, written: list[tuple[str | None, Any]]) -> Call:
        keys = list(self._schemas[name]["properties"])
        arguments: dict[str, Any] = {}
        for place, (key, value) in enumerate(written):
            if key is None and place >= len(keys):
                raise ActionError(f"it takes {len(keys)} arguments, not {len(written)}")
            key = key or keys[place]
            if key not in keys:
                raise ActionError(f"it has no argument {shorten(key)!r}")
            if key in arguments:
                raise ActionError(f"{key} is given twice")
            arguments[key] = value
        try:
            valid = self._models[name].model_validate_json(json.dumps(arguments))
        except ValidationError as error:
            raise ActionError(describe_invalid(error)) from None
        dumped = valid.model_dump(mode="json", by_alias=True)
        return Call(name, {key: dumped[key] for key in keys if key in dumped})

    def _write(self, action: Any) -> str:
        if not isinstance(action, Call) or action.name not in self._models:
            raise ActionError(f"{action!r} is not a Call of {', '.join(self._models)}.")
        return str(self._checked(action.name, list(action.arguments.items())))


def _argument_model(name: str, arguments: object) -> type[BaseModel]:
    if not (isinstance(name, str) and re.fullmatch(r"\w+", name)):
        raise ConfigurationError(f"The call name {name!r} must be letters, digits and underscores.")
    if isinstance(arguments, type) and issubclass(arguments, BaseModel):
        return arguments
    if not isinstance(arguments, Mapping):
        raise ConfigurationError(f"The arguments of {name} must be a dict of types or a pydantic model.")
    # Aliases let an argument have a name that pydantic keeps for itself, such as "json" or "copy".
    fields: dict[str, Any] = {f"argument_{key}": (kind, Field(alias=key)) for key, kind in arguments.items()}
    return create_model(name, **fields)
