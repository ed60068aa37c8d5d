"""Actions written as JSON."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ValidationError

from eval_protocol.actions._constraint import Constraint, schema_problem
from eval_protocol.actions._format import (
    ActionError,
    ActionFormat,
    after_thought,
    describe_invalid,
    longest_thought,
    one_line,
    only_one,
    shorten,
)
from eval_protocol.exceptions import ConfigurationError

_MOST_VALUES_READ = 100
_DEFINITIONS = ("$defs", "definitions")


class JsonFormat(ActionFormat):
    """JSON that fits a pydantic model, which `parse` returns an instance of, or a JSON Schema.

    With `thought`, the reply is `{"thought": ..., "action": ...}`, so that a JSON Schema still describes all of it.
    """

    def __init__(self, schema: type[BaseModel] | dict[str, Any], *, thought: bool | int = False) -> None:
        self._model: type[BaseModel] | None = None
        if isinstance(schema, type) and issubclass(schema, BaseModel):
            self._model, schema = schema, _closed(schema.model_json_schema())
        if not isinstance(schema, dict):
            raise ConfigurationError(f"JsonFormat takes a pydantic model class or a JSON Schema, not {schema!r}.")
        self._schema = schema
        self._thought = thought
        self._longest_thought = longest_thought(thought)
        self._constraint = Constraint(json_schema=_with_thought(schema, self._longest_thought) if thought else schema)

    @property
    def instructions(self) -> str:
        schema = json.dumps(self._constraint.json_schema, ensure_ascii=False)
        return f"Reply with JSON and nothing else. It must follow this JSON Schema:\n{schema}"

    @property
    def constraint(self) -> Constraint:
        return self._constraint

    def parse(self, text: str) -> Any:
        if self._thought and not text.lstrip().startswith("{"):
            text = after_thought(text)
        actions, problems = [], []
        for value in _json_values(text):
            wrapped = self._thought and isinstance(value, dict) and value.keys() == {"thought", "action"}
            try:
                actions.append(self._checked(value["action"] if wrapped else value))
            except ActionError as error:
                problems.append(error)
        if not actions:
            raise problems[-1]
        return only_one(actions)

    def format(self, action: Any, thought: str = "") -> str:
        if isinstance(action, BaseModel):
            action = action.model_dump(mode="json", by_alias=True, round_trip=True)
        self._checked(action)
        value = {"thought": one_line(thought, self._longest_thought), "action": action} if self._thought else action
        return json.dumps(value, ensure_ascii=False, allow_nan=False)

    def _checked(self, value: Any) -> Any:
        if self._model is None:
            if problem := schema_problem(self._schema, value):
                raise ActionError(f"The JSON is not a valid action: {shorten(problem)}")
            return value
        # Left to pydantic, a misspelt field would be dropped, and its default acted on.
        closed = isinstance(value, dict) and self._schema.get("additionalProperties") is False
        if closed and (unknown := ", ".join(key for key in value if key not in self._schema["properties"])):
            raise ActionError(f"Unknown field: {shorten(unknown)}. Use: {', '.join(self._schema['properties'])}")
        try:
            return self._model.model_validate_json(json.dumps(value))
        except ValidationError as error:
            raise ActionError(f"The JSON is not a valid action: {describe_invalid(error)}") from None


def _json_values(text: str) -> Iterator[Any]:
    """The reply as one value, or else the objects and lists in it. There is at least one."""
    decoder = json.JSONDecoder(strict=False, parse_float=_finite, parse_constant=_finite)
    opening, position, found_any = re.compile(r"[{\[]"), 0, False
    try:
        yield decoder.decode(text)
        return
    except (ValueError, RecursionError):
        problem = "Your reply holds no JSON."
    for _ in range(_MOST_VALUES_READ):
        if not (start := opening.search(text, position)):
            break
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            problem = f"The JSON is not valid: {shorten(str(error))}"
            # A whole object inside broken JSON is a part of the action, not the action.
            position = _end_of_brackets(text, start.start())
        else:
            found_any = True
            yield value
    if not found_any:
        raise ActionError(problem)


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for bracket in re.compile(r"[{}\[\]]").finditer(text, start):
        depth += 1 if bracket[0] in "{[" else -1
        if depth == 0:
            return bracket.end()
    return len(text)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    """pydantic's schemas allow any further field, which a constrained model would go on to invent."""
    for part in (schema, *schema.get("$defs", {}).values()):
        if "properties" in part:
            part.setdefault("additionalProperties", False)
    # A model that refers to itself has only a reference at the top.
    return schema["$defs"][schema.pop("$ref").rpartition("/")[2]] | schema if "$ref" in schema else schema


def _with_thought(schema: dict[str, Any], longest: int | None) -> dict[str, Any]:
    thought = {"type": "string", **({} if longest is None else {"maxLength": longest})}
    action = _moved(schema)
    definitions = {name: action.pop(name) for name in _DEFINITIONS if name in action}
    return {
        "type": "object",
        "properties": {"thought": thought, "action": action},
        "required": ["thought", "action"],
        "additionalProperties": False,
        **definitions,
    }


def _moved(part: Any) -> Any:
    """A copy whose references still hold once the schema sits under `action`, with its definitions at the top."""
    if isinstance(part, list):
        return [_moved(item) for item in part]
    if not isinstance(part, dict):
        return part
    moved = {key: _moved(value) for key, value in part.items()}
    if isinstance(target := part.get("$ref"), str) and re.match(r"#($|/(?!\$defs/|definitions/))", target):
        moved["$ref"] = f"#/properties/action{target[1:]}"
    return moved
