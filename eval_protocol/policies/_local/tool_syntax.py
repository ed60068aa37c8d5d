"""The ways that chat models write tool calls. A broken call is still a call, so that the model hears what was wrong."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from eval_protocol._dialects import arguments_object
from eval_protocol.models import FunctionCall

Tools = Sequence[dict[str, Any]]
CallReader = Callable[[str, Tools], tuple[str, list[FunctionCall]]]
"""From a reply to its plain text and its calls."""

OPEN, CLOSE = "<tool_call>", "</tool_call>"


def read_tagged(text: str, tools: Tools) -> tuple[str, list[FunctionCall]]:
    """Calls between tags, in JSON (Hermes, Qwen 2.5 and 3) or as `<function=name>` (Qwen 3.5 and Coder)."""
    content, *blocks = text.split(OPEN)
    calls = []
    for block in blocks:
        inside, _, after = block.partition(CLOSE)
        inside, content = inside.strip(), content + after
        calls.append(_markup_call(inside, tools) if inside.startswith("<function=") else _json_call(inside))
    return content.strip() if calls else content, calls


def read_bare(text: str, tools: Tools) -> tuple[str, list[FunctionCall]]:
    """A whole reply that is one call in JSON (Llama 3)."""
    if re.match(r'\s*\{\s*("type": "function",\s*)?"name":\s*"[^"]*",\s*"(parameters|arguments)"', text):
        return "", [_json_call(text.strip())]
    return text, []


def _json_call(text: str) -> FunctionCall:
    if (call := arguments_object(text)) and isinstance(name := call.get("name"), str):
        arguments = call.get("arguments", call.get("parameters", {}))
        written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        return FunctionCall(name=name, arguments=written)
    named = re.search(r'"name":\s*"([^"]*)"', text)
    return FunctionCall(name=named[1] if named else "unknown", arguments=text)


def _markup_call(text: str, tools: Tools) -> FunctionCall:
    name, _, body = text.removeprefix("<function=").partition(">")
    if not body.endswith("</function>"):
        return FunctionCall(name=name, arguments=text)
    function: dict[str, Any] = next(
        (tool["function"] for tool in tools if tool.get("function", {}).get("name") == name), {}
    )
    schemas = function.get("parameters", {}).get("properties", {})
    arguments = {}
    for parameter in body.removesuffix("</function>").split("<parameter=")[1:]:
        key, _, value = parameter.partition("</parameter>")[0].partition(">")
        arguments[key] = _typed(value.removeprefix("\n").removesuffix("\n"), schemas.get(key, {}))
    return FunctionCall(name=name, arguments=json.dumps(arguments, ensure_ascii=False))


def _typed(value: str, schema: dict[str, Any]) -> Any:
    """Markup does not quote text, so only the tool's schema can tell "7" from 7."""
    if any("string" in option.get("type", "") for option in schema.get("anyOf", [schema])):
        return value
    spelt = {"True": "true", "False": "false", "None": "null"}.get(value, value)
    return (arguments_object(f'{{"value": {spelt}}}') or {}).get("value", value)
