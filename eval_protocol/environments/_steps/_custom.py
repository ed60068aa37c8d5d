"""Whatever a user's factory makes: an `Environment`, or any object with `reset` and `step`."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from typing import Any

from eval_protocol.environments._environment import Environment, Opening, Step
from eval_protocol.environments._notices import Notices
from eval_protocol.environments._session import Session
from eval_protocol.environments._steps._objects import ObjectSession
from eval_protocol.environments._steps._stepped import Dialogue, SteppedEnvironment
from eval_protocol.environments._workers import Worker, deadline
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import EvaluationRow, Message

_SETTING = "step_timeout_s"


async def _session(made: Any, timeout: float | None, row: EvaluationRow, worker: Worker, _: AsyncExitStack) -> Session:
    return ObjectSession(made, row, worker, timeout, _SETTING)


class CustomEnvironment(Environment):
    def __init__(self, factory: Callable[[], Any], dialogue: Dialogue, notices: Notices, timeout: float | None) -> None:
        self._factory = factory
        self._dialogue = dialogue
        self._notices = notices
        self._timeout = timeout
        self._worker = Worker()
        self._closing = AsyncExitStack()
        self._closing.callback(self._worker.stop)

    async def reset(self, row: EvaluationRow) -> Opening:
        self._closing.enter_context(self._notices.playing())
        async with deadline(self._timeout, "Making the environment", _SETTING):
            self._made = await self._worker.call(self._factory)
        if not isinstance(self._made, Environment):
            # Not a method of ours, which would make a cycle, and keep the episode in memory once it has ended.
            session = partial(_session, self._made, self._timeout)
            self._inner: Environment = SteppedEnvironment(session, self._dialogue, self._notices, self._worker)
            await self._closing.enter_async_context(self._inner)
            return await self._inner.reset(row)
        self._inner = self._made
        await self._closing.enter_async_context(self._inner)
        if given := ", ".join(
            name for name, value in vars(self._dialogue).items() if value is not None and value is not False
        ):
            raise ConfigurationError(f"{given} would have no effect: an Environment subclass writes its own messages.")
        opening: Opening = await self._checked(Opening, self._inner.reset, row)
        return opening

    async def step(self, message: Message) -> Step:
        if self._inner is not self._made:
            return await self._inner.step(message)
        step: Step = await self._checked(Step, self._inner.step, message)
        return step

    async def _checked(self, kind: type, method: Callable[..., Any], argument: Any) -> Any:
        async with deadline(self._timeout, method.__qualname__, _SETTING):
            returned = await self._worker.call(method, argument)
        if not isinstance(returned, kind):
            raise ConfigurationError(
                f"{method.__qualname__} returned {returned!r:.80}. It should return {kind.__name__}(...)."
            )
        return returned

    async def _look_at_world(self, look: Callable[[Any], Any]) -> Any:
        async with deadline(self._timeout, "It", _SETTING):
            return await self._worker.call(look, self._made)

    async def _hidden_state(self) -> tuple[Any, bool]:
        return await self._inner._hidden_state()

    async def _settle(self, stepping_aside: AbstractAsyncContextManager[object]) -> None:
        await self._inner._settle(stepping_aside)

    async def aclose(self) -> None:
        await self._closing.aclose()
