"""Actions in, observations out: what a socket, an OpenEnv client and a user's own class have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from eval_protocol.environments._observations import plain
from eval_protocol.exceptions import InvalidArgumentError, UnavailableError
from eval_protocol.models import TerminationReason

NO_REASON_GIVEN = "The environment could not take that action."
STILL_STEPPING = "The episode's time ran out during a step, so the environment cannot be asked anything more."


@dataclass(frozen=True)
class Result:
    observation: Any
    reward: float | None = None
    done: bool = False
    reason: TerminationReason | None = None
    info: dict[str, Any] | None = None

    @classmethod
    def of(
        cls, observation: Any, reward: Any = None, done: Any = False, truncated: Any = False, info: Any = None
    ) -> "Result":
        """Rewards and flags come as bools, ints and NumPy scalars."""
        try:
            reward = None if reward is None else float(reward)
        except (TypeError, ValueError):
            raise InvalidArgumentError(f"The environment's reward is {reward!r:.80}, which is no number.") from None
        info = plain(info) if isinstance(info, Mapping) and info else None
        return cls(
            observation,
            reward,
            bool(done or truncated),
            TerminationReason.MAX_STEPS if truncated and not done else None,
            info,
        )


class RefusedActionError(Exception):
    """The action does not fit the environment's schema. Nothing was stepped, and the session goes on."""


class FailedStepError(UnavailableError):
    """The environment raised on an action, and the session goes on. `feedback` is what the model may be told."""

    def __init__(self, message: str = "", feedback: str = "") -> None:
        super().__init__(message)
        self.feedback = feedback or message


def describe_faults(faults: list[Any]) -> str:
    """Pydantic's validation errors, in one line that a model can act on."""
    lines = ((".".join(map(str, fault.get("loc", ()))), fault.get("msg")) for fault in faults)
    return "; ".join(f"{where}: {what}" if where else str(what) for where, what in lines)


class Session(ABC):
    """One episode's environment. After any other error than a refused action or a failed step, it is only closed."""

    action_schema: dict[str, Any] | None = None
    """Known once `reset` has returned, if at all."""
    takes_text = False
    """With no schema, an action is the reply's text rather than an object."""
    drops_seed = False

    @abstractmethod
    async def reset(self, arguments: dict[str, Any]) -> Result: ...

    @abstractmethod
    async def step(self, action: Any) -> Result: ...

    async def look_for_tools(self, arguments: dict[str, Any], opening: Result) -> Result:
        """Where no schema says whether it takes tool calls, find out, and set `action_schema`. Gives the opening."""
        return opening

    def insides(self) -> Any:
        """A sketch of an environment that is in this process."""
        return None

    async def state(self) -> Any:
        """What a server publishes about the episode."""
        return None

    async def list_tools(self) -> Result:
        return await self.step({"type": "list_tools"})

    @abstractmethod
    async def look_at_world(self, look: Callable[[Any], Any]) -> Any:
        """Call the user's function, sync or async, with the environment or with a way to ask it."""

    @abstractmethod
    async def aclose(self) -> None: ...
