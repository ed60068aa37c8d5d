"""Messages in, the next turn out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from eval_protocol.actions import Constraint
from eval_protocol.models import CostMetrics, Message, TurnTokens, Usage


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


class Policy(Protocol):
    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None = None,
        *,
        constraint: Constraint | None = None,
    ) -> Turn:
        """One attempt at the next turn. Retrying a failure is the caller's job. The arguments are left unchanged."""
        ...
