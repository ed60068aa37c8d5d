"""Noticing that a server dropped part of a conversation without saying so. Its count of tokens is the only sign."""

import warnings
from collections.abc import Sequence

from eval_protocol.exceptions import ContextLengthError
from eval_protocol.models import Message

_REMEMBERED = 4096
_SMALLEST_CONTEXT = 2048
_ADVICE = "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH."


class TruncationWatch:
    def __init__(self, server: str) -> None:
        self._server = server
        self._counts: dict[int, int] = {}

    def check(self, messages: Sequence[Message], tools: object, counted: int) -> None:
        """`counted` is the server's prompt_tokens for this request."""
        last_reply = max((i for i, message in enumerate(messages) if message.role == "assistant"), default=0)
        earlier, added = messages[:last_reply], messages[last_reply:]
        least = _least_tokens(messages)
        if before := self._counts.get(_key(earlier, tools)):
            # Many templates leave out the reasoning of earlier turns once the user speaks again.
            forgotten = _most_reasoning(earlier) if any(message.role == "user" for message in added) else 0
            least = max(least, before - forgotten + _least_tokens(added))
        could_overflow = (before or 0) + sum(len(message.text) for message in messages) > _SMALLEST_CONTEXT
        if counted < least and could_overflow:
            warnings.warn(f"{self._server} drops messages that do not fit in its context. {_ADVICE}", stacklevel=1)
            raise ContextLengthError(
                f"{self._server} read {counted:,} tokens of a conversation that has at least {least:,}, "
                f"so it dropped messages to fit its context. {_ADVICE}",
                permanent=True,
            )
        self._counts[_key(messages, tools)] = counted
        if len(self._counts) > _REMEMBERED:
            del self._counts[next(iter(self._counts))]


def _key(messages: Sequence[Message], tools: object) -> int:
    said = [(m.role, m.text, m.reasoning_content, repr(m.tool_calls) if m.tool_calls else None) for m in messages]
    return hash((repr(tools), *said))


def _least_tokens(messages: Sequence[Message]) -> int:
    """A word is nearly always a token or more. Templates may leave out what an assistant says beside its calls."""
    return sum(len(message.answer.split()) for message in messages if not message.tool_calls) * 3 // 4


def _most_reasoning(messages: Sequence[Message]) -> int:
    thoughts = (f"{m.reasoning_content or ''}{m.text.removesuffix(m.answer)}" for m in messages)
    return sum(len(thought.encode(errors="replace")) + 8 for thought in thoughts if thought)
