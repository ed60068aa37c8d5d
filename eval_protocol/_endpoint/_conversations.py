"""Recognising our replies when an agent sends them back, and so which call a request extends."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from eval_protocol.models import Message, is_sent_as, keep_native, native_of

_Key = tuple[object, ...]


@dataclass(eq=False, slots=True)
class Call:
    """A request, with our own replies put back in place of the agent's copies."""

    messages: list[Message]
    """The reply is added when the agent gets it."""
    tools: list[dict[str, Any]]
    extends: "Call | None"
    """The call whose reply is the last of ours in the request, even under another system prompt."""
    turn: int
    """How many times the user had spoken again."""
    own_from: int
    """Where this turn's replies begin in `messages`."""
    has_tools: bool
    """It, or a call that it extends, offered tools."""
    marks: list[_Key] = field(repr=False)
    was_extended: bool = False
    finish_reason: str | None = None

    @property
    def reply(self) -> Message:
        return self.messages[-1]


class Conversations:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        """Those whose reply the agent got, in that order."""
        self.turn = 0
        self._by_mark: dict[_Key, Call] = {}

    def read(self, sent: Sequence[Message], tools: list[dict[str, Any]]) -> Call:
        """The agent's copy of a reply lacks what its dialect cannot carry, such as another provider's signatures."""
        messages, extends, own_from = list(sent), None, None
        history, previous = 0, None
        for at, message in enumerate(sent):
            key = _key(message)
            if message.role == "assistant" and (source := self._source(key, history, previous)):
                messages[at], extends = _restored(message, source.reply), source
                if own_from is None and source.turn == self.turn:
                    own_from = at
            history, previous = hash((history, key)), key
        if extends:
            _share(messages, extends.messages)
        own_from = len(messages) if own_from is None else own_from
        return Call(messages, tools, extends, self.turn, own_from, bool(tools), [(history,), (None, hash(previous))])

    def add(self, call: Call, reply: Message) -> None:
        call.messages.append(reply)
        self.calls.append(call)
        if call.extends and not _is_aside(call, call.extends):
            call.extends.was_extended = True
            call.has_tools |= call.extends.has_tools
        key = _key(reply)
        for mark in call.marks:
            self._by_mark[(*mark, key)] = call
        if reply.tool_calls:
            self._by_mark[key[-1:]] = call

    def _source(self, key: _Key, history: int, previous: _Key | None) -> Call | None:
        """By all that came before it; else by the message before it; else by the ids of its tool calls."""
        find = self._by_mark.get
        return find((history, key)) or find((None, hash(previous), key)) or find(key[-1:])

    def main(self, answer: str | None) -> Call | None:
        """The last call of this turn's main conversation.

        A sub-agent ends before the agent that started it, and a request for a title or a summary offers no tools.
        """
        calls = [call for call in self.calls if call.turn == self.turn]
        if answer and (same := [call for call in calls if call.reply.answer.strip() == answer.strip()]):
            return same[-1]
        ends = [call for call in calls if not call.was_extended] or calls
        return max(reversed(ends), key=lambda call: 2 if call.has_tools else bool(call.extends), default=None)


def _is_aside(call: Call, extends: Call) -> bool:
    """An agent with tools has finished, and shows its conversation to a model without them, as for a title."""
    return extends.has_tools and not call.tools and not extends.reply.tool_calls and call.turn == extends.turn


def _key(message: Message) -> _Key:
    """What agents leave as it is. The last part is empty unless the message calls tools."""
    text = (message.answer if message.role == "assistant" else message.text).strip()
    return message.role, text, tuple((call.id, call.function.name) for call in message.tool_calls or ())


def _restored(echo: Message, reply: Message) -> Message:
    pairs = list(zip(echo.tool_calls or (), reply.tool_calls or (), strict=True))
    if echo.answer.strip() == reply.answer.strip() and all(
        _same_arguments(theirs.function.arguments, ours.function.arguments) for theirs, ours in pairs
    ):
        return reply
    # The agent has edited it. The edit stands, and the provider still gets what it attached.
    calls = [ours.model_copy(update={"function": theirs.function}) for theirs, ours in pairs]
    edited = echo.model_copy(update={"reasoning_content": reply.reasoning_content, "tool_calls": calls})
    if native := native_of(reply):
        keep_native(edited, native)
    return edited


def _same_arguments(a: str, b: str) -> bool:
    return a == b or _parsed(a) == _parsed(b)


def _parsed(arguments: str) -> object:
    """A dialect that takes only an object has an empty one for arguments that are not."""
    try:
        value = json.loads(arguments)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _share(messages: list[Message], earlier: Sequence[Message]) -> None:
    """Every request repeats the history, and keeping each copy would take the square of the episode."""
    for at, (message, known) in enumerate(zip(messages, earlier, strict=False)):
        if message is not known and is_sent_as(message, known):
            messages[at] = known
