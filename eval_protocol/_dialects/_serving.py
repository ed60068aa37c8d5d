"""What the servers' sides have in common."""

import os
from collections.abc import Iterable
from typing import Any

from eval_protocol._dialects._dialect import Turn
from eval_protocol.models import Message, Native, Usage, native_of

_OPENAI_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


def take_fields(fields: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: fields.pop(name) for name in names if name in fields}


def native_in(message: Message, dialect: str) -> Native | None:
    """The message's provider data, if it is in this dialect, whichever provider it is from."""
    native = native_of(message)
    return native if native and native["source"].partition(":")[0] == dialect else None


def finish_reason(turn: Turn) -> str:
    return "length" if turn.finish_reason == "length" else "tool_calls" if turn.message.tool_calls else "stop"


def detail(usage: Usage, group: str, name: str) -> int:
    """One of the finer counts, such as cached tokens. It is 0 when the model's server gave none."""
    details = getattr(usage, group, None)
    return (details.get(name) or 0) if isinstance(details, dict) else 0


def openai_error(status: int, message: str, code: str | None = None) -> dict[str, Any]:
    kind = _OPENAI_ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
