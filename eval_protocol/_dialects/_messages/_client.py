"""Messages, for a client."""

from collections.abc import Mapping, Sequence
from typing import Any

from eval_protocol._dialects._content import (
    Part,
    check_message,
    most_tokens,
    parts_for,
    put,
    refusal,
    renamed,
    write_content,
)
from eval_protocol._dialects._dialect import Turn
from eval_protocol._dialects._messages._blocks import API, read_blocks, write_blocks, write_part
from eval_protocol._dialects._reading import raise_reported_error, reading_reply, withheld
from eval_protocol.exceptions import UnavailableError, UnimplementedError
from eval_protocol.models import Message, Usage, native_of

NAME = "messages"
_FIELDS = frozenset(
    {"model", "max_tokens", "temperature", "top_p", "top_k", "stop_sequences", "stream", "tools", "tool_choice"}
    | {"thinking", "output_config", "cache_control", "metadata", "service_tier", "speed", "inference_geo", "container"}
)
# These ask for nothing, so they need no translation.
_NEUTRAL = {"n": 1, "logprobs": False, "presence_penalty": 0, "frequency_penalty": 0, "store": False}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
}
_THINKING = ("thinking", "redacted_thinking")
# The API refuses text that is empty or blank, and an environment's observation can be.
_NO_TEXT = "(empty)"


def write_params(params: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in params.items() if name not in _NEUTRAL or value != _NEUTRAL[name]}
    fields.pop("stream_options", None)  # A stream always has its usage.
    most_tokens(fields, "max_tokens")
    if stop := fields.pop("stop", None):
        fields["stop_sequences"] = [stop] if isinstance(stop, str) else list(stop)
    if "user" in fields:
        put(fields, "metadata", "user_id", fields.pop("user"))
    if "reasoning_effort" in fields:
        _write_effort(fields, fields.pop("reasoning_effort"))
    if (wanted := fields.pop("response_format", None)) and wanted["type"] != "text":
        if wanted["type"] != "json_schema":
            raise refusal(API, f"response_format of type {wanted['type']!r}", "Give a JSON schema.")
        put(fields, "output_config", "format", {"type": "json_schema", "schema": wanted["json_schema"]["schema"]})
    if "tools" in fields:
        fields["tools"] = list(map(_write_tool, fields["tools"]))
    _write_choice(fields)
    if unknown := [name for name in fields if name not in _FIELDS]:
        raise refusal(API, ", ".join(unknown), 'Remove it, use api="chat", or put it in extra_body to send it anyway.')
    return fields


def _write_effort(fields: dict[str, Any], effort: object) -> None:
    if effort == "none":
        put(fields, "thinking", "type", "disabled")
    elif effort in ("low", "medium", "high", "xhigh", "max"):
        fields.setdefault("thinking", {"type": "adaptive"})
        put(fields, "output_config", "effort", effort)
    else:
        raise refusal(API, f"reasoning_effort={effort!r}", "Use none, low, medium, high, xhigh or max.")


def _write_choice(fields: dict[str, Any]) -> None:
    choice = fields.get("tool_choice")
    if isinstance(choice, str) and choice in _CHOICES:
        fields["tool_choice"] = {"type": _CHOICES[choice]}
    elif isinstance(choice, Mapping) and "function" in choice:
        fields["tool_choice"] = {"type": "tool", "name": choice["function"]["name"]}
    elif choice and not (isinstance(choice, Mapping) and choice.get("type") in ("auto", "none", "any", "tool")):
        raise refusal(API, f"tool_choice={choice!r}")
    if fields.pop("parallel_tool_calls", True) is False and fields.get("tool_choice") != {"type": "none"}:
        fields["tool_choice"] = {"type": "auto", **fields.get("tool_choice", {}), "disable_parallel_tool_use": True}


def _write_tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    if "function" not in tool:
        return dict(tool)
    function = tool["function"]
    schema = {"type": "object", **(function.get("parameters") or {"properties": {}})}
    strict = {"strict": True} if function.get("strict") else {}
    return renamed(function, "name", "description") | {"input_schema": schema} | strict | renamed(tool, "cache_control")


def write_request(
    messages: Sequence[Message], tools: Sequence[dict[str, Any]] | None, fields: Mapping[str, Any], source: str = ""
) -> dict[str, Any]:
    system: list[str | list[Part]] = []
    sent: list[dict[str, Any]] = []
    results: list[Part] | None = None
    for message in messages:
        role, content = message.role, message.content
        # An episode sends its whole history at every turn, and nearly all of it is plain text.
        more = message.tool_calls or message.name or message.function_call or message.__pydantic_extra__
        if isinstance(content, str) and content.strip() and not more and role in ("user", "assistant"):
            sent.append({"role": role, "content": content})
            results = None
            continue
        check_message(message, API)
        if role == "tool":
            if results is None:  # The results of one turn's calls go in one message.
                sent.append({"role": "user", "content": (results := [])})
            results.append(_write_result(message, source or NAME))
            continue
        results = None
        written = _write_reply(message, source or NAME) if role == "assistant" else _write_text(message)
        if role == "user":
            sent.append({"role": role, "content": written or _NO_TEXT})
        elif written and (sent or role == "assistant"):
            sent.append({"role": "assistant" if role == "assistant" else "system", "content": written})
        elif written:
            system.append(written)
    body = {**fields, "messages": sent}
    if system:
        body["system"] = system[0] if len(system) == 1 else [block for part in system for block in _as_blocks(part)]
    if tools:
        hosted = [tool for tool in fields.get("tools", ()) if "input_schema" not in tool]
        body["tools"] = [*map(_write_tool, tools), *hosted]
    return body


def _as_blocks(content: str | list[Part]) -> list[Part]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _without_blanks(blocks: list[Part]) -> list[Part]:
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _write_text(message: Message) -> str | list[Part]:
    content = write_content(message, write_part)
    return _without_blanks(content) if isinstance(content, list) else content if content.strip() else ""


def _write_result(message: Message, source: str) -> Part:
    native = native_of(message)
    fields = native.get("fields", {}) if native and native["source"] == source else {}
    content = _write_text(message) if isinstance(message.content, list) else message.content
    return {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content or "", **fields}


def _write_reply(message: Message, source: str) -> list[Part]:
    """A turn in which the model said nothing is left out. The API joins the turns on either side of it."""
    kept = parts_for(message, source)
    blocks = write_blocks(message, kept)
    if isinstance(message.content, list) and not kept:
        blocks = _as_blocks(write_content(message, write_part)) + [b for b in blocks if b["type"] != "text"]
    blocks = _without_blanks(blocks)
    while blocks and blocks[-1]["type"] in _THINKING:
        blocks.pop()
    return blocks


def read_reply(body: Mapping[str, Any], server: str = "The server", source: str = "") -> Turn:
    raise_reported_error(body, server)
    with reading_reply(server, "a message"):
        reason = body.get("stop_reason")
        if reason == "refusal":
            details = body.get("stop_details") or {}
            raise withheld(server, details.get("explanation") or details.get("category"))
        if reason == "pause_turn":
            raise UnimplementedError(
                f"{server} paused the turn in the middle of its own tools. Lower their max_uses.", permanent=True
            )
        message = read_blocks(body["content"], source or NAME)
        if reason == "schema_enforcement_failed" or not (reason or message.content or message.tool_calls):
            raise UnavailableError(f"{server} gave up on the reply (stop_reason {reason!r}).")
        return Turn(message=message, finish_reason=_FINISH_REASONS.get(reason or "", reason), usage=_read_usage(body))


def _read_usage(body: Mapping[str, Any]) -> Usage | None:
    sent = body.get("usage") or {}
    cache = renamed(sent, cached_tokens="cache_read_input_tokens", cache_write_tokens="cache_creation_input_tokens")
    # Anthropic's input_tokens are only those that were neither read from the cache nor written to it.
    prompt, completion = (sent.get("input_tokens") or 0) + sum(cache.values()), sent.get("output_tokens")
    if not prompt or completion is None:
        return None
    more = renamed(sent, "cost", "service_tier", "speed", "inference_geo", "server_tool_use")
    if long_lived := (sent.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"):
        cache["cache_write_1h_tokens"] = long_lived
    if cache:
        more["prompt_tokens_details"] = cache
    if thinking := renamed(sent.get("output_tokens_details") or {}, reasoning_tokens="thinking_tokens"):
        more["completion_tokens_details"] = thinking
    return Usage(prompt_tokens=prompt, completion_tokens=completion, total_tokens=prompt + completion, **more)
