"""What every source of tools shares: describing them, reading a call, and answering it."""

import json
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eval_protocol._dialects import well_formed
from eval_protocol.actions import ActionError
from eval_protocol.environments._images import image_part, image_url
from eval_protocol.environments._observations import has_bitmap, plain
from eval_protocol.environments._prompts import as_text
from eval_protocol.environments._workers import call_once
from eval_protocol.models import ChatCompletionContentPartTextParam, ContentPart, Message, ToolCall


@dataclass(frozen=True)
class ToolOutput:
    text: str
    images: Sequence[str] = ()
    is_error: bool = False

    @classmethod
    def error(cls, problem: object) -> "ToolOutput":
        return cls(f"Error: {problem}", is_error=True)

    @classmethod
    async def of_any(cls, value: Any) -> "ToolOutput":
        return cls.of(await call_once(plain, value) if has_bitmap(value) else plain(value))

    @classmethod
    def of(cls, value: Any) -> "ToolOutput":
        url = image_url(value) if isinstance(value, str) else None
        return cls("[image]", [url]) if url else cls(as_text(value))

    @classmethod
    def from_mcp(cls, result: Mapping[str, Any]) -> "ToolOutput":
        """MCP's result, with its keys in either spelling."""
        blocks = result.get("content") or []
        structured = result.get("structuredContent", result.get("structured_content"))
        text = "\n".join(map(_block_text, blocks)) if blocks or structured is None else as_text(structured)
        if result.get("isError") or result.get("is_error"):
            return cls.error(text)
        return cls(text, [_block_url(block) for block in blocks if block.get("type") == "image"])


@dataclass(frozen=True)
class Tool:
    spec: dict[str, Any]
    run: Callable[[dict[str, Any]], Awaitable[ToolOutput]]
    function: Callable[..., Any] | None = None
    """The user's own, where there is one."""


def _block_text(block: Mapping[str, Any]) -> str:
    text = block.get("text", (block.get("resource") or {}).get("text", block.get("uri")))
    return f"[{block.get('type')}]" if text is None else str(text)


def _block_url(block: Mapping[str, Any]) -> str:
    kind = block.get("mimeType", block.get("mime_type"))
    return image_url(block["data"]) or f"data:{kind};base64,{block['data']}"


def tool_spec(name: str, description: str | None, parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    schema = {"type": "object", "properties": {}, **(parameters or {})}
    return {"type": "function", "function": {"name": name, "description": description or "", "parameters": schema}}


def spec_from_mcp(tool: Mapping[str, Any]) -> dict[str, Any]:
    return tool_spec(tool["name"], tool.get("description"), tool.get("inputSchema", tool.get("input_schema")))


def tool_names(specs: Sequence[Mapping[str, Any]]) -> list[str]:
    return [spec.get("function", spec).get("name") for spec in specs]


def read_arguments(call: ToolCall, offered: Collection[str]) -> dict[str, Any]:
    """Raises ActionError, with feedback for the model."""
    if call.function.name not in offered:
        raise ActionError(f"There is no tool {call.function.name!r}. The tools are: {', '.join(offered) or 'none'}")
    try:
        arguments = json.loads(call.function.arguments.strip() or "{}")
        arguments = json.loads(well_formed(as_text([arguments])))[0]
    except (ValueError, RecursionError) as error:
        raise ActionError(f"The arguments are not valid JSON ({error}). Call the tool again.") from None
    if not isinstance(arguments, dict):
        raise ActionError("The arguments must be a JSON object. Call the tool again.")
    return arguments


def answer(calls: Sequence[ToolCall], outputs: Sequence[ToolOutput], *, images: bool) -> list[Message]:
    """One result for each call, in order. Chat APIs take no pictures there, so those follow in a user message."""
    messages = [
        Message(role="tool", tool_call_id=call.id, content=output.text)
        for call, output in zip(calls, outputs, strict=True)
    ]
    if images and (urls := [url for output in outputs for url in output.images]):
        messages.append(user_message("The images that the tools returned:", urls))
    return messages


def user_message(text: str, images: Sequence[str]) -> Message:
    if not images:
        return Message(role="user", content=text)
    parts: list[ContentPart] = [ChatCompletionContentPartTextParam(text=text)] if text else []
    return Message(role="user", content=[*parts, *map(image_part, images)])
