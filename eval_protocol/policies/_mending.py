"""Fitting tool calls to what a provider takes, and reading one that it rejected. The row keeps the real names."""

import functools
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from eval_protocol._dialects import Quirk, arguments_object, shows
from eval_protocol.models import FunctionCall, Message, ToolCall, Usage
from eval_protocol.policies._errors import words_of
from eval_protocol.policies._policy import Turn


@functools.lru_cache(maxsize=4096)
def _fits(pattern: str, text: str) -> bool:
    return not pattern or re.fullmatch(pattern, text) is not None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:9]


def _name_of(tool: Mapping[str, Any]) -> str | None:
    function = tool.get("function")
    return str(function["name"]) if isinstance(function, Mapping) and "name" in function else None


class WireNames:
    """The names and ids of one request. The same tools always get the same names, so prompt caches keep working."""

    def __init__(self, tools: Sequence[dict[str, Any]] | None, quirks: Quirk) -> None:
        self._quirks = quirks
        self._offered = {name for tool in tools or () if (name := _name_of(tool)) is not None}
        self._real = {sent: name for name in self._offered if (sent := self._name(name)) != name}
        self.tools = [self._in_tool(tool) for tool in tools or ()] if self._real else tools

    def _name(self, name: str) -> str:
        if _fits(self._quirks.tool_names, name):
            return name
        plain = _plain(name)
        taken = any(other != name and _plain(other) == plain for other in self._offered)
        return plain if _fits(self._quirks.tool_names, plain) and not taken else f"{plain[:54]}_{_digest(name)}"

    def _id(self, call_id: str) -> str:
        return call_id if _fits(self._quirks.call_ids, call_id) else _digest(call_id)

    def _in_tool(self, tool: dict[str, Any]) -> dict[str, Any]:
        name = _name_of(tool)
        return tool if name is None else tool | {"function": {**tool["function"], "name": self._name(name)}}

    def in_choice(self, params: Mapping[str, Any]) -> dict[str, Any]:
        choice = params.get("tool_choice") if self._real else None
        return {"tool_choice": self._in_tool(choice)} if isinstance(choice, dict) else {}

    def in_messages(self, messages: Sequence[Message]) -> Sequence[Message]:
        return [self._in_message(m) if m.tool_calls or m.tool_call_id else m for m in messages]

    def _in_message(self, message: Message) -> Message:
        if message.tool_calls:
            calls = list(map(self._in_call, message.tool_calls))
            return message if calls == message.tool_calls else message.model_copy(update={"tool_calls": calls})
        call_id, name = self._id(message.tool_call_id or ""), message.name and self._name(message.name)
        if (call_id, name) == (message.tool_call_id, message.name):
            return message
        return message.model_copy(update={"tool_call_id": call_id, "name": name})

    def _in_call(self, call: ToolCall) -> ToolCall:
        call_id, name = self._id(call.id), self._name(call.function.name)
        if (call_id, name) == (call.id, call.function.name):
            return call
        return call.model_copy(update={"id": call_id, "function": call.function.model_copy(update={"name": name})})

    def restore(self, reply: Message) -> None:
        for call in reply.tool_calls or ():
            if call.function.name in self._real:
                call.function.name = self._real[call.function.name]


@functools.lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    return re.sub("[^A-Za-z0-9_-]", "_", name)


def rejected_call(error: Exception) -> Turn | None:
    """The model's turn, where the provider answered with an error because the model wrote a bad call.

    Like any refused request it counts as no tokens. Unknown usage would stop a run that has a budget.
    """
    words = words_of(error)
    if not shows("bad_call", words):
        return None
    found = re.search(r'"failed_generation":\s*("(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+")', words)
    text = json.loads(found[1], strict=False) if found else ""
    written = arguments_object(text) or {}
    name, arguments = written.get("name"), written.get("arguments")
    if not (isinstance(name, str) and isinstance(arguments, dict)):
        return Turn(message=Message(role="assistant", content=text), finish_reason="stop", usage=Usage())
    # It broke only the schema. The tool tells the model so, as it would with any other provider.
    call = ToolCall(function=FunctionCall(name=name, arguments=json.dumps(arguments, ensure_ascii=False)))
    return Turn(message=Message(role="assistant", tool_calls=[call]), finish_reason="tool_calls", usage=Usage())
