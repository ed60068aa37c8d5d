"""Messages, for a server: a client's request on the way in, a turn on the way out."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from eval_protocol._dialects._content import Part, read_content, renamed
from eval_protocol._dialects._dialect import Asked, Event, Turn
from eval_protocol._dialects._messages._blocks import API, read_blocks, read_part, write_blocks
from eval_protocol._dialects._messages._client import NAME
from eval_protocol._dialects._reading import given, listed, reading_request
from eval_protocol._dialects._serving import detail, finish_reason, native_in, new_id, take_fields
from eval_protocol.models import Message, Native, Usage, keep_native

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
_CHOICES = {"auto": "auto", "none": "none", "any": "required"}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def read_request(body: Mapping[str, Any], source: str = "") -> Asked:
    with reading_request(API):
        sent = listed(body, "messages")
        other = given(body)
        del other["messages"]
        if system := other.pop("system", None):
            sent = [{"role": "system", "content": system}, *sent]
        tools = other.pop("tools", ())
        return Asked(
            messages=[message for each in sent for message in _read_messages(each, source or NAME)],
            tools=[_read_tool(tool) for tool in tools if "input_schema" in tool],
            hosted_tools=[dict(tool) for tool in tools if "input_schema" not in tool],
            params=_take_params(other),
            model=str(other.pop("model", "")),
            stream=bool(other.pop("stream", False)),
            other=other,
        )


def _read_messages(sent: Part, source: str) -> Iterator[Message]:
    role, content = sent["role"], sent["content"]
    if isinstance(content, str):
        yield Message(role=role, content=content)
        return
    if role == "assistant":
        yield read_blocks(content, source)
        return
    for block in content:
        if block["type"] == "tool_result":
            output = read_content(block.get("content"), read_part)
            result = Message.model_validate({"role": "tool", "tool_call_id": block["tool_use_id"], "content": output})
            if block.get("is_error"):
                keep_native(result, Native(source=source, fields={"is_error": True}))
            yield result
    if rest := [block for block in content if block["type"] != "tool_result"]:
        yield Message.model_validate({"role": role, "content": read_content(rest, read_part)})


def _read_tool(tool: Part) -> Part:
    function = {"name": tool["name"], **renamed(tool, "description", parameters="input_schema")}
    return {"type": "function", "function": function | ({"strict": True} if tool.get("strict") else {})}


def _take_params(other: dict[str, Any]) -> dict[str, Any]:
    params = take_fields(other, ("max_tokens", "temperature", "top_p", "top_k"))
    if stop := other.pop("stop_sequences", None):
        params["stop"] = stop
    config = other.pop("output_config", {})
    params |= renamed(config, reasoning_effort="effort")
    if wanted := config.get("format") or other.pop("output_format", None):
        params["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": wanted["schema"]},
        }
    if choice := other.pop("tool_choice", None):
        params["tool_choice"] = _CHOICES.get(choice["type"]) or {
            "type": "function",
            "function": {"name": choice["name"]},
        }
        if choice.get("disable_parallel_tool_use"):
            params["parallel_tool_calls"] = False
    return params


def write_reply(turn: Turn, asked: Asked) -> dict[str, Any]:
    message = turn.message
    native = native_in(message, NAME)
    content = write_blocks(message, native.get("parts", []) if native else [])
    if message.reasoning_content and not native:
        content.insert(0, {"type": "thinking", "thinking": message.reasoning_content, "signature": ""})
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": asked.model,
        "content": content,
        "stop_reason": _STOP_REASONS[finish_reason(turn)],
        "stop_sequence": None,
        # The format requires counts, so unknown ones are written as 0.
        "usage": _write_usage(turn.usage or Usage()),
    }


def _write_usage(usage: Usage) -> dict[str, Any]:
    read, written = (detail(usage, "prompt_tokens_details", name) for name in ("cached_tokens", "cache_write_tokens"))
    return {
        "input_tokens": usage.prompt_tokens - read - written,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": detail(usage, "completion_tokens_details", "reasoning_tokens")},
    }


def write_events(turn: Turn, asked: Asked) -> list[Event]:
    body = write_reply(turn, asked)
    begun: Part = body | {"content": [], "stop_reason": None, "usage": body["usage"] | {"output_tokens": 0}}
    steps: list[tuple[str, Part]] = [("message_start", {"message": begun})]
    for index, block in enumerate(body["content"]):
        start, deltas = _in_pieces(block)
        steps.append(("content_block_start", {"index": index, "content_block": block | start}))
        steps += [("content_block_delta", {"index": index, "delta": delta}) for delta in deltas]
        steps.append(("content_block_stop", {"index": index}))
    ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    steps += [("message_delta", {"delta": ending, "usage": body["usage"]}), ("message_stop", {})]
    return [(kind, {"type": kind, **fields}) for kind, fields in steps]


def _in_pieces(block: Part) -> tuple[Part, list[Part]]:
    """The fields that start empty, and the deltas that fill them."""
    match block["type"]:
        case "text":
            return {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
        case "tool_use":
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        case "thinking":
            names = ("thinking", "signature")
            return dict.fromkeys(names, ""), [{"type": f"{name}_delta", name: block.get(name, "")} for name in names]
    return {}, []


def write_error(status: int, message: str, code: str | None = None) -> dict[str, Any]:
    if code == "context_length_exceeded":  # The format has no codes, so clients look for Anthropic's words.
        message = f"prompt is too long: {message}"
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def write_error_event(status: int, message: str, code: str | None = None) -> Event:
    return "error", write_error(status, message, code)
