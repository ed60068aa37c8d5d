"""Chat Completions, for a server: a client's request on the way in, a turn on the way out."""

import time
from collections.abc import Mapping
from typing import Any

from eval_protocol._dialects._chat._client import NAME, read_message
from eval_protocol._dialects._chat._native import note_native, with_native, without_native
from eval_protocol._dialects._content import read_content, renamed
from eval_protocol._dialects._dialect import Asked, Event, Turn
from eval_protocol._dialects._reading import given, listed, reading_request
from eval_protocol._dialects._serving import finish_reason, native_in, new_id, openai_error, take_fields
from eval_protocol.models import Message

_PORTABLE = (
    *("max_tokens", "temperature", "top_p", "top_k", "stop", "seed", "presence_penalty", "frequency_penalty"),
    *("logit_bias", "logprobs", "top_logprobs", "tool_choice", "parallel_tool_calls", "response_format"),
    *("reasoning_effort", "verbosity"),
)
_USAGE = ("prompt_tokens", "completion_tokens", "total_tokens", "prompt_tokens_details", "completion_tokens_details")

write_error = openai_error


def read_request(body: Mapping[str, Any], source: str = "") -> Asked:
    with reading_request("Chat Completions"):
        messages = [_read_message(sent, source or NAME) for sent in listed(body, "messages")]
        other = given(body)
        del other["messages"]
        if "max_completion_tokens" in other:
            other["max_tokens"] = other.pop("max_completion_tokens")
        tools = other.pop("tools", ())
        return Asked(
            messages=messages,
            tools=[tool for tool in tools if tool["type"] == "function" and tool["function"]["name"]],
            hosted_tools=[tool for tool in tools if tool["type"] != "function"],
            params=take_fields(other, _PORTABLE),
            model=str(other.pop("model", "")),
            stream=bool(other.pop("stream", False)),
            other=other,
        )


def _read_message(sent: Mapping[str, Any], source: str) -> Message:
    if sent["role"] == "assistant":
        message = read_message(sent)
        message.name = sent.get("name")
        note_native(message, {name: value for name, value in sent.items() if name != "name"}, source)
        return message
    fields = renamed(sent, "name", "tool_call_id")
    role = "system" if sent["role"] == "developer" else sent["role"]
    return Message.model_validate({"role": role, "content": read_content(sent.get("content"), _unmarked), **fields})


def _unmarked(part: dict[str, Any]) -> dict[str, Any]:
    """A cache mark is for one provider, and moves along the history from one request to the next."""
    return {name: value for name, value in part.items() if name not in ("cache_control", "prompt_cache_breakpoint")}


def write_reply(turn: Turn, asked: Asked) -> dict[str, Any]:
    message = turn.message
    sent: dict[str, Any] = {"role": "assistant", "content": message.text or (None if message.tool_calls else "")}
    if message.reasoning_content:
        sent["reasoning_content"] = message.reasoning_content
    if message.tool_calls:
        sent["tool_calls"] = [call.model_dump(warnings=False) for call in message.tool_calls]
    if native := native_in(message, NAME):
        # Clients expect a string, so content that came as a list of parts is not made one again.
        sent = with_native(sent, message, native) | {"content": sent["content"]}
    else:
        sent = without_native(sent)
    logprobs = message.logprobs if isinstance(message.logprobs, dict) else None
    choice = {"index": 0, "message": sent, "finish_reason": finish_reason(turn), "logprobs": logprobs}
    body = {"id": new_id("chatcmpl-"), "object": "chat.completion", "created": int(time.time()), "model": asked.model}
    usage = renamed(turn.usage.model_dump(warnings=False), *_USAGE) if turn.usage else None
    return body | {"choices": [choice], "usage": usage}


def write_events(turn: Turn, asked: Asked) -> list[Event]:
    body: dict[str, Any] = {**write_reply(turn, asked), "object": "chat.completion.chunk"}
    (choice,), usage = body.pop("choices"), body.pop("usage")
    calls = choice["message"].pop("tool_calls", ())
    pieces: list[dict[str, Any]] = [
        {"delta": {"role": "assistant"}},
        {"delta": {name: v for name, v in choice["message"].items() if name != "role"}, "logprobs": choice["logprobs"]},
        *({"delta": {"tool_calls": [{"index": index, **call}]}} for index, call in enumerate(calls)),
        {"delta": {}, "finish_reason": choice["finish_reason"]},
    ]
    chunks = [body | {"choices": [{"index": 0, "finish_reason": None, **piece}]} for piece in pieces]
    options = asked.other.get("stream_options")
    if usage and isinstance(options, dict) and options.get("include_usage"):
        chunks.append(body | {"choices": [], "usage": usage})
    return [*((None, chunk) for chunk in chunks), (None, "[DONE]")]


def write_error_event(status: int, message: str, code: str | None = None) -> Event:
    return None, write_error(status, message, code)
