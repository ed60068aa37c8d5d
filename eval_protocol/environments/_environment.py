"""A reply in, observations and reward out. An environment plays one episode."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Self

from eval_protocol.actions import Constraint
from eval_protocol.environments._workers import call_once
from eval_protocol.models import EvaluationRow, Message, TerminationReason


@dataclass(frozen=True, kw_only=True)
class Opening:
    """What the model is given before its first turn, after the row's own messages."""

    messages: Sequence[Message] = ()
    instructions: str | None = None
    """Added to the system message."""
    tools: Sequence[dict[str, Any]] | None = None
    """Offered to the model when the row has none."""
    constraint: Constraint | None = None
    observation: Any = None
    """Kept on the row, so it must be JSON."""
    info: dict[str, Any] | None = None
    """JSON to add to the row's `execution_metadata.extra`."""


@dataclass(frozen=True, kw_only=True)
class Step:
    """What came of one reply. The model's mistakes belong in `messages`, as feedback; raise only for real failures."""

    messages: Sequence[Message] = ()
    done: bool = False
    reason: TerminationReason | None = None
    """With `done`, when the task did not reach an end: STOP if the model left it, MAX_STEPS if it was cut short."""
    reward: float | None = None
    action: Any = None
    observation: Any = None
    info: dict[str, Any] | None = None
    """With `action` and `observation`, kept on the row, so all three must be JSON."""


class Environment(ABC):
    """Single use: entered, reset once, stepped until done, and closed whatever happens."""

    @abstractmethod
    async def reset(self, row: EvaluationRow) -> Opening: ...

    @abstractmethod
    async def step(self, message: Message) -> Step: ...

    async def aclose(self) -> None:  # noqa: B027
        """Release what `reset` took."""

    async def _look_at_world(self, look: Callable[[Any], Any]) -> Any:
        """Call the user's function, sync or async, with what the model acted on."""
        return await call_once(look, self)

    async def _hidden_state(self) -> tuple[Any, bool]:
        """JSON of what the observations may not show, and whether the environment itself published it."""
        return None, False

    async def _settle(self, stepping_aside: AbstractAsyncContextManager[object]) -> None:  # noqa: B027
        """Called once a finished episode is closed, and raises if it cannot count. Waits go in `stepping_aside`."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()
