"""The chat-completions wire format: messages on the way out, a turn on the way back."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from eval_protocol.exceptions import EvalProtocolError, FailedPreconditionError, UnavailableError
from eval_protocol.models import FunctionCall, Message, ToolCall, Usage, native_of
from eval_protocol.policies._errors import excerpt, raise_embedded_error
from eval_protocol.policies._native import note_native, with_native, without_native
from eval_protocol.policies._policy import Turn
from eval_protocol.policies._text import arguments_object

_FINISH_REASONS = {
    "max_tokens": "length",
    "model_length": "length",
    "eos": "stop",
    "eos_token": "stop",
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
}
_INTERRUPTED = ("error", "abort", "insufficient_system_resource")
_USERS_OWN = "chat:own"


def wire_message(message: Message, source: str = _USERS_OWN, *, with_reasoning: bool = False) -> dict[str, Any]:
    """`message` as the server named `source` accepts it, even where the model's own output was not valid."""
    # An episode sends its whole history at every turn, and nearly all of it is plain text.
    more = message.tool_calls or message.tool_call_id or message.name or message.function_call or with_reasoning
    if isinstance(message.content, str) and not (more or message.__pydantic_extra__):
        return {"role": message.role, "content": message.content}
    sent = message.dump_mdoel_for_chat_completion_request()
    if not message.tool_calls:
        sent.pop("tool_calls", None)
        sent.setdefault("content", "")
    for call in sent.get("tool_calls", ()):
        if arguments_object(call["function"]["arguments"]) is None:
            call["function"]["arguments"] = "{}"
    if with_reasoning and (message.reasoning_content or message.tool_calls):
        sent["reasoning_content"] = message.reasoning_content or ""
    if native := native_of(message):
        return with_native(sent, message, native) if native["source"] == source else without_native(sent)
    return sent


@contextmanager
def reading_reply(server: str) -> Iterator[None]:
    """Turns tripping over a reply of the wrong shape into an error that blames the server."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, EvalProtocolError):
            raise
        problem = excerpt(f"{type(error).__name__}: {error}")
        raise UnavailableError(f"{server} sent a reply that is not a chat completion ({problem}).") from None


def read_turn(body: Mapping[str, Any], server: str, source: str = _USERS_OWN) -> Turn:
    """The turn in a chat completion, without cost or token ids."""
    if not body.get("choices"):
        raise UnavailableError(f"{server} sent a reply with no choices.")
    with reading_reply(server):
        choice = body["choices"][0]
        raise_embedded_error(choice, server)
        reason = choice.get("finish_reason") and choice["finish_reason"].lower()
        if reason in _INTERRUPTED:
            raise UnavailableError(f"{server} gave up on the reply (finish_reason {reason!r}).")
        if reason == "content_filter":
            raise FailedPreconditionError(f"{server} withheld the reply with its content filter.", permanent=True)
        message = _read_message(choice["message"], choice.get("logprobs"))
        note_native(message, choice["message"], source)
        if not (reason or message.content or message.tool_calls or message.function_call):
            raise UnavailableError(f"{server} sent an empty reply with no finish_reason.")
        return Turn(message=message, finish_reason=_FINISH_REASONS.get(reason, reason or None), usage=_read_usage(body))


def split_content(parts: list[dict[str, Any]]) -> tuple[str | None, str]:
    """The reasoning and the answer of content that comes as a list of parts."""
    thoughts = [part["thinking"] for part in parts if part.get("thinking")]
    reasoning = "".join(thought if isinstance(thought, str) else split_content(thought)[1] for thought in thoughts)
    return reasoning or None, "".join(part.get("text") or "" for part in parts)


def _read_message(sent: Mapping[str, Any], logprobs: object) -> Message:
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
    sent = {name: value for name, value in (body.get("usage") or {}).items() if value is not None}
    # No prompt has no tokens. Gateways write zeros when they were told nothing.
    if not sent.get("prompt_tokens") or "completion_tokens" not in sent:
        return None
    return Usage.model_validate({"total_tokens": sent["prompt_tokens"] + sent["completion_tokens"]} | sent)
