"""What a chat reply holds for its own provider: kept beside the portable message, and sent back only there."""

from collections.abc import Mapping
from typing import Any

from eval_protocol.models import Message, Native, keep_native

REASONING_FIELDS = ("reasoning_content", "reasoning")
# The last four describe a chunk or a choice, not the message, and come with plain replies too.
NOT_NATIVE = frozenset(
    {"role", "content", "refusal", "tool_calls", "function_call", *REASONING_FIELDS}
    | {"index", "token_id", "channel", "prefix"}
)
_CALL_FIELDS = ("id", "type", "function")
LITELLMS_OWN = "provider_specific_fields"


def note_native(message: Message, sent: Mapping[str, Any], source: str) -> None:
    """Keeps on `message` what it lacks of `sent`, the reply that it was read from. A plain one is left alone."""
    native = Native(source=source)
    if not NOT_NATIVE.issuperset(sent) and (fields := _own_fields(sent)):
        native["fields"] = fields
    parts = sent["content"] if isinstance(sent.get("content"), list) else []
    if any(part.keys() - {"type", "text"} or part.get("type", "text") != "text" for part in parts):
        native["parts"] = [part | {"text": len(part["text"] or "")} if "text" in part else part for part in parts]
    # A model that has called a tool is in the middle of a thought. Some want the field back even when it is empty.
    in_fields = message.tool_calls and not any(part.get("thinking") for part in parts)
    if in_fields and (names := [name for name in REASONING_FIELDS if isinstance(sent.get(name), str)]):
        native["reasoning_as"] = names
    if len(native) > 1 or any(call.model_extra for call in message.tool_calls or ()):
        keep_native(message, native)


def _own_fields(sent: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in sent.items() if name not in NOT_NATIVE and not _is_empty(value)}
    if isinstance(nested := fields.get(LITELLMS_OWN), dict):
        # LiteLLM repeats the message's fields in here, and lists others that have no value.
        del fields[LITELLMS_OWN]
        if rest := {name: value for name, value in _own_fields(nested).items() if name not in fields}:
            fields[LITELLMS_OWN] = rest
    return fields


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value)


def with_native(sent: dict[str, Any], message: Message, native: Native) -> dict[str, Any]:
    """`sent`, which is `message` in its portable form, as its own source wants it."""
    sent = native.get("fields", {}) | sent
    if isinstance(audio := sent.get("audio"), dict) and "id" in audio:
        sent["audio"] = {"id": audio["id"]}  # The provider keeps the sound, and takes only its name.
    if "parts" in native and not isinstance(message.content, list):
        sent["content"] = _with_text(native["parts"], message.text)
    return sent | dict.fromkeys(native.get("reasoning_as", ()), message.reasoning_content or "")


def without_native(sent: dict[str, Any]) -> dict[str, Any]:
    """`sent` for anyone but its source."""
    if "tool_calls" in sent:
        sent["tool_calls"] = [{name: call[name] for name in _CALL_FIELDS} for call in sent["tool_calls"]]
    return sent


def _with_text(parts: list[dict[str, Any]], text: str) -> list[dict[str, Any]]:
    if sum(part.get("text", 0) for part in parts) != len(text):  # It was edited, so the old cuts mean nothing.
        return [part for part in parts if "text" not in part] + ([{"type": "text", "text": text}] if text else [])
    filled, start = [], 0
    for part in parts:
        end = start + part.get("text", 0)
        filled.append(part | {"text": text[start:end]} if "text" in part else part)
        start = end
    return filled
