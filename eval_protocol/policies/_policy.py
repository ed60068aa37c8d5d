"""Messages in, the next turn out."""

from collections.abc import Sequence
from typing import Any, Protocol

from eval_protocol._dialects import Turn as Turn
from eval_protocol.actions import Constraint
from eval_protocol.models import Message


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
