"""Responses, for a client. Each request holds the whole history, so nothing has to be stored at the provider."""

from collections.abc import Mapping, Sequence
from typing import Any

from eval_protocol._dialects._content import most_tokens, put, refusal, renamed
from eval_protocol._dialects._dialect import Turn
from eval_protocol._dialects._reading import given, raise_reported_error, reading_reply, withheld
from eval_protocol._dialects._responses._items import API, read_items, write_items
from eval_protocol.exceptions import UnavailableError
from eval_protocol.models import Message, Usage

NAME = "responses"
_FIELDS = frozenset(
    {"model", "max_output_tokens", "temperature", "top_p", "top_logprobs", "stream", "stream_options", "include"}
    | {"tools", "tool_choice", "parallel_tool_calls", "max_tool_calls", "reasoning", "text", "instructions"}
    | {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "service_tier", "store", "metadata"}
    | {"user", "safety_identifier", "moderation", "truncation", "context_management"}
)
_OUT_OF_ROOM = ("max_output_tokens", "max_messages", "reasoning_deadline_exceeded")


def write_params(params: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict(params)
    most_tokens(fields, "max_output_tokens")
    if "reasoning_effort" in fields:
        put(fields, "reasoning", "effort", fields.pop("reasoning_effort"))
    if "verbosity" in fields:
        put(fields, "text", "verbosity", fields.pop("verbosity"))
    if wanted := fields.pop("response_format", None):
        put(fields, "text", "format", _flat(wanted, "json_schema"))
    if fields.pop("logprobs", False):
        fields["include"] = [*fields.get("include", ()), "message.output_text.logprobs"]
    if options := {name: v for name, v in fields.pop("stream_options", {}).items() if name != "include_usage"}:
        fields["stream_options"] = options
    if "tools" in fields:
        fields["tools"] = list(map(_write_tool, fields["tools"]))
    if isinstance(choice := fields.get("tool_choice"), Mapping):
        fields["tool_choice"] = choice = _flat(_flat(choice, "function"), "allowed_tools")
        if "tools" in choice:
            choice["tools"] = [_flat(tool, "function") for tool in choice["tools"]]
    if fields.get("n") == 1:
        del fields["n"]
    if unknown := [name for name in fields if name not in _FIELDS]:
        raise refusal(API, ", ".join(unknown), 'Remove it, use api="chat", or put it in extra_body to send it anyway.')
    return fields


def _flat(wrapped: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """Chat Completions nests an object's fields under the name of its type, and Responses does not."""
    return {"type": kind, **wrapped[kind]} if kind in wrapped else dict(wrapped)


def _write_tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    if tool.get("type", "function") != "function":
        return dict(tool)
    # Unless it is told not to, Responses makes the schema strict, and every optional argument becomes required.
    return {"parameters": {"type": "object", "properties": {}}, "strict": False} | given(_flat(tool, "function"))


def write_request(
    messages: Sequence[Message], tools: Sequence[dict[str, Any]] | None, fields: Mapping[str, Any], source: str = ""
) -> dict[str, Any]:
    items: list[dict[str, Any]] = []
    for message in messages:
        # An episode sends its whole history at every turn, and nearly all of it is plain text.
        more = message.tool_calls or message.name or message.function_call or message.__pydantic_extra__
        if isinstance(message.content, str) and not more and message.role in ("user", "assistant"):
            items.append({"role": message.role, "content": message.content})
        else:
            items += write_items(message, source or NAME)
    body = {**fields, "input": items}
    if tools:
        hosted = [tool for tool in fields.get("tools", ()) if tool["type"] != "function"]
        body["tools"] = [*map(_write_tool, tools), *hosted]
    return body


def read_reply(body: Mapping[str, Any], server: str = "The server", source: str = "") -> Turn:
    raise_reported_error(body, server)
    with reading_reply(server, "a response"):
        status, cause = body.get("status"), (body.get("incomplete_details") or {}).get("reason")
        if cause == "content_filter":
            raise withheld(server)
        cut_off = status == "incomplete" and cause in (*_OUT_OF_ROOM, None)
        if not (cut_off or status == "completed" or (status is None and body["output"])):
            raise UnavailableError(f"{server} gave up on the reply (status {status!r}, reason {cause!r}).")
        message = read_items(body["output"], source or NAME)
        reason = "length" if cut_off else "tool_calls" if message.tool_calls else "stop"
        return Turn(message=message, finish_reason=reason, usage=_read_usage(body))


def _read_usage(body: Mapping[str, Any]) -> Usage | None:
    sent = body.get("usage") or {}
    if not sent.get("input_tokens") or sent.get("output_tokens") is None:
        return None
    details = renamed(
        sent, "cost", prompt_tokens_details="input_tokens_details", completion_tokens_details="output_tokens_details"
    )
    return Usage(
        prompt_tokens=sent["input_tokens"],
        completion_tokens=sent["output_tokens"],
        total_tokens=sent.get("total_tokens") or sent["input_tokens"] + sent["output_tokens"],
        **details,
        **renamed(body, "service_tier"),
    )
