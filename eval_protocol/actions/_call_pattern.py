"""From the JSON Schema of a call's arguments to a regex, and to the signature that the model is shown.

The regexes keep to what Python, llguidance and xgrammar share. Digits are bounded, so that a number always ends.
"""

import math
from typing import Any

from eval_protocol.actions._call_syntax import literal
from eval_protocol.actions._format import escape
from eval_protocol.exceptions import ConfigurationError

Schema = dict[str, Any]

_CHARACTER = r'(?:[^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00[01][0-9a-f])'
_WHOLE = "(?:0|[1-9][0-9]{0,19})"
_FROM_0_TO_1 = r"0(?:[.][0-9]{1,21})?|1(?:[.]0)?|[1-9](?:[.][0-9]{1,17})?e-(?:0[1-9]|[1-9][0-9]{1,2})"
_MOST_LISTED_INTEGERS = 128
_BOUNDS = {
    "minimum": ">= {}",
    "exclusiveMinimum": "> {}",
    "maximum": "<= {}",
    "exclusiveMaximum": "< {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "pattern": "matching {}",
}


def call_pattern(name: str, schema: Schema) -> str:
    """Arguments come in order and by name. One with a default may be left out."""
    required = schema.get("required", ())
    arguments = [
        (f"{escape(key)}=(?:{_value_pattern(value, schema, f'{name}({key}=...)')})", key in required)
        for key, value in schema["properties"].items()
    ]
    # Every argument but the first one given follows a comma, so there is one alternative for each possible first.
    openings = []
    for first, (pattern, needed) in enumerate(arguments):
        openings.append(pattern + "".join(f", {p}" if must else f"(?:, {p})?" for p, must in arguments[first + 1 :]))
        if needed:
            break
    inside = f"(?:{'|'.join(openings)}){'' if required else '?'}" if openings else ""
    return rf"{escape(name)}\({inside}\)"


def call_signature(name: str, schema: Schema) -> str:
    arguments = []
    for key, value in schema["properties"].items():
        notes = [_value_name(value, schema), *([value["description"]] if "description" in value else [])]
        if key not in schema.get("required", ()):
            notes.append(f"default {literal(value['default'])}" if "default" in value else "optional")
        arguments.append(f"{key}=<{', '.join(notes)}>")
    return f"{name}({', '.join(arguments)})"


def _resolved(value: Schema, root: Schema) -> Schema:
    value = root["$defs"][value["$ref"].rpartition("/")[2]] if "$ref" in value else value
    return {"enum": [value["const"]]} if "const" in value else value


def _value_pattern(value: Schema, root: Schema, where: str) -> str:
    match value := _resolved(value, root):
        case {"enum": options}:
            return "|".join(escape(literal(option)) for option in options)
        case {"anyOf": options}:
            return "|".join(_value_pattern(option, root, where) for option in options)
        case {"type": "string"}:
            return f'"{_CHARACTER}{_repeat(value.get("minLength", 0), value.get("maxLength"))}"'
        case {"type": "integer" | "number"}:
            return _number_pattern(value)
        case {"type": "boolean" | "null" as kind}:
            return "true|false" if kind == "boolean" else "null"
        case {"type": "array", "prefixItems": items}:
            return r"\[" + ", ".join(f"(?:{_value_pattern(item, root, where)})" for item in items) + r"\]"
        case {"type": "array", "items": item} if value.get("maxItems") != 0:
            one, fewest, most = _value_pattern(item, root, where), value.get("minItems", 0), value.get("maxItems")
            more = _repeat(max(fewest - 1, 0), most and most - 1)
            return rf"\[(?:(?:{one})(?:, (?:{one})){more}){'' if fewest else '?'}\]"
    raise ConfigurationError(
        f"{where} has a type that a call cannot hold. Use str, int, float, bool, None, Literal, Enum, "
        "or lists and unions of them. For nested objects, use JsonFormat."
    )


def _repeat(fewest: int, most: int | None) -> str:
    return "*" if not fewest and most is None else f"{{{fewest},{'' if most is None else most}}}"


def _number_pattern(value: Schema) -> str:
    low = max(value.get(bound, -math.inf) for bound in ("minimum", "exclusiveMinimum"))
    high = min(value.get(bound, math.inf) for bound in ("maximum", "exclusiveMaximum"))
    sign = "" if low >= 0 else "-?"
    if value["type"] == "number":
        return _FROM_0_TO_1 if low >= 0 and high <= 1 else rf"{sign}{_WHOLE}(?:[.][0-9]{{1,21}})?(?:e[-+][0-9]{{1,3}})?"
    if high - low > _MOST_LISTED_INTEGERS:
        return sign + _WHOLE
    excluded = (value.get("exclusiveMinimum"), value.get("exclusiveMaximum"))
    return "|".join(str(number) for number in range(math.ceil(low), math.floor(high) + 1) if number not in excluded)


def _value_name(value: Schema, root: Schema) -> str:
    match value := _resolved(value, root):
        case {"enum": options}:
            return " or ".join(map(literal, options))
        case {"anyOf": options}:
            return " or ".join(_value_name(option, root) for option in options)
        case {"prefixItems": items}:
            return f"[{', '.join(_value_name(item, root) for item in items)}]"
        case {"items": item}:
            return f"[{_value_name(item, root)}, ...]"
    kind = "text in double quotes" if value["type"] == "string" else value["type"]
    return ", ".join([kind, *(wording.format(value[bound]) for bound, wording in _BOUNDS.items() if bound in value)])
