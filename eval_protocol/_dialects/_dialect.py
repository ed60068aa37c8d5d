"""What a dialect does. Messages, tools and parameters are portable: they have Chat Completions' shape and names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CostMetrics, Message, TurnTokens, Usage

Event = tuple[str | None, dict[str, Any] | str]
"""A server-sent event's name and data."""


@dataclass(frozen=True, kw_only=True)
class Turn:
    message: Message
    finish_reason: str | None = None
    usage: Usage | None = None
    cost: CostMetrics | None = None
    tokens: TurnTokens | None = None
    """The exact ids, where the backend has them."""
    token_error: str | None = None
    """Why the ids are missing, when the backend should have had them."""


@dataclass(frozen=True)
class ToolForm:
    """How a client declared a tool that the model is offered as a plain function."""

    name: str
    namespace: str | None = None
    freeform: bool = False


@dataclass(frozen=True, kw_only=True)
class Asked:
    """A client's request."""

    messages: list[Message]
    tools: list[dict[str, Any]] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    model: str = ""
    stream: bool = False
    other: dict[str, Any] = field(default_factory=dict)
    """The fields that have no portable meaning."""
    hosted_tools: list[dict[str, Any]] = field(default_factory=list)
    """Tools that only their provider can define or run."""
    tool_forms: dict[str, ToolForm] = field(default_factory=dict)


class UntranslatableError(ConfigurationError):
    """A parameter or a message has no form in the dialect."""


class Stream(Protocol):
    def add(self, event: dict[str, Any], /) -> None: ...

    def result(self) -> dict[str, Any]:
        """The body that the same request would have had without streaming."""
        ...


class Dialect(Protocol):
    """`source` names who may be sent a message's `Native` data. It starts with the dialect's name, its default."""

    name: str
    path: str

    def write_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of a request's body. A parameter is translated, or refused by name."""
        ...

    def write_request(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None,
        fields: Mapping[str, Any],
        source: str = "",
    ) -> dict[str, Any]: ...

    def read_reply(self, body: Mapping[str, Any], server: str = "The server", source: str = "") -> Turn:
        """The turn, without cost or token ids. A failed, filtered or malformed reply raises an error."""
        ...

    def stream(self, server: str = "The server") -> Stream: ...

    def read_request(self, body: Mapping[str, Any], source: str = "") -> Asked: ...

    def write_reply(self, turn: Turn, asked: Asked) -> dict[str, Any]: ...

    def write_events(self, turn: Turn, asked: Asked) -> list[Event]: ...

    def write_error(self, status: int, message: str, code: str | None = None) -> dict[str, Any]: ...

    def write_error_event(self, status: int, message: str, code: str | None = None) -> Event: ...
