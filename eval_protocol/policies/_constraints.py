"""Asking a server for a constrained reply, and checking that it obeyed. Many answer 200 and ignore the request."""

import json
import re
from typing import Any

from eval_protocol.actions import Constraint, schema_problem

_WRAPPED = re.compile(r'\s*\{\s*"reply"\s*:\s*"((?:[^"\\]|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*+)')
_JSON_OPENINGS = {"object": "{", "array": "[", "string": '"'}


def response_format(constraint: Constraint) -> dict[str, Any]:
    """The standard has no field for a regex, so one travels as the pattern of an object's only string."""
    schema = constraint.json_schema
    if schema is None:
        reply = {"type": "string", "pattern": f"^(?:{constraint.regex})$"}
        schema = {
            "type": "object",
            "properties": {"reply": reply},
            "required": ["reply"],
            "additionalProperties": False,
        }
    return json_schema_format(schema)


def json_schema_format(schema: dict[str, Any]) -> dict[str, Any]:
    strict = schema.get("type") == "object" and _is_closed(schema)
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": strict}}


def unwrap(text: str, *, cut_off: bool) -> str | None:
    """The string inside a reply to a wrapped regex, or None when the reply has another shape."""
    if found := _WRAPPED.match(text):
        return str(json.loads(f'"{found[1]}"', strict=False))
    return "" if cut_off and '{"reply":"'.startswith("".join(text.split())) else None


def obeys(constraint: Constraint, text: str, *, cut_off: bool) -> bool:
    """Whether `text` satisfies the constraint or, when it was cut off, might have gone on to."""
    if constraint.regex is not None:
        return _may_start(constraint.regex, text) if cut_off else re.fullmatch(constraint.regex, text) is not None
    schema = constraint.json_schema or {}
    if cut_off:
        return text.lstrip()[:1] in _JSON_OPENINGS.get(str(schema.get("type")), '{["-0123456789tfn')
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return not schema or schema_problem(schema, value) is None


def _may_start(pattern: str, text: str) -> bool:
    try:
        import regex
    except ModuleNotFoundError:
        return True  # `re` has no partial matches. The next reply that is not cut off is checked in full.
    # The cut can fall inside a character.
    return regex.fullmatch(pattern, text.rstrip("\ufffd"), partial=True) is not None


def _is_closed(schema: object) -> bool:
    """OpenAI's strict mode refuses a schema unless every object requires all of its properties and allows no more."""
    if isinstance(schema, list):
        return all(map(_is_closed, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(schema.get("properties", ()))
    ):
        return False
    return all(map(_is_closed, schema.values()))
