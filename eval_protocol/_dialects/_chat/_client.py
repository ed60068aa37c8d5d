"""Chat Completions, for a client: messages on the way out, a turn on the way back."""

from collections.abc import Mapping, Sequence
from typing import Any

from eval_protocol._dialects._chat._native import note_native, with_native, without_native
from eval_protocol._dialects._dialect import Turn
from eval_protocol._dialects._quirks import QUIRKS
from eval_protocol._dialects._reading import given, raise_reported_error, reading_reply, withheld
from eval_protocol._dialects._text import arguments_object
from eval_protocol.exceptions import UnavailableError
from eval_protocol.models import FunctionCall, Message, ToolCall, Usage, native_of

_FINISH_REASONS = {theirs: ours for quirk in QUIRKS for theirs, ours in quirk.finish_reasons.items()}
_CACHE_COUNTS = {theirs: ours for quirk in QUIRKS for theirs, ours in quirk.usage_names.items()}
NAME = "chat"


def write_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Every server has parameters of its own, so all are passed on."""
    return dict(params)


def write_request(
    messages: Sequence[Message], tools: Sequence[dict[str, Any]] | None, fields: Mapping[str, Any], source: str = ""
) -> dict[str, Any]:
    body = {**fields, "messages": [wire_message(message, source or NAME) for message in messages]}
    if tools:
        body["tools"] = list(tools)
    return body


def wire_message(message: Message, source: str = NAME) -> dict[str, Any]:
    """`message` as the server named `source` accepts it, even where the model's own output was not valid."""
    # An episode sends its whole history at every turn, and nearly all of it is plain text.
    more = message.tool_calls or message.tool_call_id or message.name or message.function_call
    if isinstance(message.content, str) and not (more or message.__pydantic_extra__):
        return {"role": message.role, "content": message.content}
    sent = message.dump_mdoel_for_chat_completion_request()
    if not message.tool_calls:
        sent.pop("tool_calls", None)
        sent.setdefault("content", "")
    for call in sent.get("tool_calls", ()):
        if arguments_object(call["function"]["arguments"]) is None:
            call["function"]["arguments"] = "{}"
    if native := native_of(message):
        return with_native(sent, message, native) if native["source"] == source else without_native(sent)
    return sent


def read_reply(body: Mapping[str, Any], server: str = "The server", source: str = "") -> Turn:
    raise_reported_error(body, server)
    if not body.get("choices"):
        raise UnavailableError(f"{server} sent a reply with no choices.")
    with reading_reply(server):
        choice = body["choices"][0]
        raise_reported_error(choice, server)
        stated = choice.get("finish_reason") or ""
        reason = stated.lower().partition(":")[0]
        reason = _FINISH_REASONS.get(reason, reason)
        if reason == "error":
            raise UnavailableError(f"{server} gave up on the reply (finish_reason {stated.lower()!r}).")
        if reason == "content_filter":
            raise withheld(server, stated.removeprefix("content_filter").strip(": "))
        sent = choice.get("message") or {} if reason == "bad_call" else choice["message"]
        message = read_message(sent, choice.get("logprobs"))
        note_native(message, sent, source or NAME)
        if not (reason or message.content or message.tool_calls or message.function_call):
            raise UnavailableError(f"{server} sent an empty reply with no finish_reason.")
        reason = "stop" if reason == "bad_call" else reason or None
        return Turn(message=message, finish_reason=reason, usage=_read_usage(body))


def split_content(parts: list[dict[str, Any]]) -> tuple[str | None, str]:
    """The reasoning and the answer of content that comes as a list of parts."""
    thoughts = [part["thinking"] for part in parts if part.get("thinking")]
    reasoning = "".join(thought if isinstance(thought, str) else split_content(thought)[1] for thought in thoughts)
    return reasoning or None, "".join(part.get("text") or "" for part in parts)


def read_message(sent: Mapping[str, Any], logprobs: object = None) -> Message:
    content = sent.get("content") or sent.get("refusal") or ""
    reasoning = sent.get("reasoning_content") or sent.get("reasoning")
    if isinstance(content, list):
        listed, content = split_content(content)
        reasoning = reasoning or listed
    return Message(
        role="assistant",
        content=content,
        reasoning_content=reasoning,
        tool_calls=[_read_call(call) for call in sent.get("tool_calls") or ()] or None,
        function_call=sent.get("function_call"),
        logprobs=logprobs,
    )


def _read_call(sent: Mapping[str, Any]) -> ToolCall:
    function = FunctionCall(
        name=sent["function"].get("name") or "", arguments=sent["function"].get("arguments") or "{}"
    )
    kept = {name: value for name, value in sent.items() if value is not None and name not in ("index", "type")}
    return ToolCall.model_validate(kept | {"function": function})


def _read_usage(body: Mapping[str, Any]) -> Usage | None:
    sent = given(body.get("usage") or {})
    # No prompt has no tokens. Gateways write zeros when they were told nothing.
    if not sent.get("prompt_tokens") or "completion_tokens" not in sent:
        return None
    if not _CACHE_COUNTS.keys().isdisjoint(sent):
        details = given(sent.get("prompt_tokens_details") or {})
        counts = {ours: sent[theirs] for theirs, ours in _CACHE_COUNTS.items() if theirs in sent}
        sent["prompt_tokens_details"] = counts | details
    if tier := body.get("service_tier"):
        sent["service_tier"] = tier
    return Usage.model_validate({"total_tokens": sent["prompt_tokens"] + sent["completion_tokens"]} | sent)
