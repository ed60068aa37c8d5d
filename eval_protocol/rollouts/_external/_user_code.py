"""Where an episode's functions run: never on the endpoint's loop, which a blocking client would wait on for ever."""

import asyncio
import contextlib
import inspect
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from eval_protocol.environments import Worker

_GRACE_SECONDS = 2.0
_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}


class UserCode:
    """All of them share a thread, since SQLite's and Playwright's objects belong to the one that made them.

    For an async agent that is the thread of a loop which all such agents share, as their frameworks' clients need.
    """

    def __init__(self, agent: object) -> None:
        is_async = inspect.iscoroutinefunction(agent) or inspect.iscoroutinefunction(type(agent).__call__)
        self._worker = None if is_async else Worker()

    async def call(self, function: Callable[..., Any], /, *args: Any) -> Any:
        if self._worker is None:
            return await _on_agents_loop(lambda: function(*args))
        # In a list, so that the worker does not await it here.
        running = asyncio.ensure_future(self._worker.call(lambda: [function(*args)]))
        try:
            (result,) = await asyncio.shield(running)
        except asyncio.CancelledError:
            # A thread cannot be stopped, but its next request is refused, and that usually ends it.
            await _let_end(running)
            raise
        return await _on_agents_loop(lambda: result) if inspect.isawaitable(result) else result

    @contextlib.asynccontextmanager
    async def entered(self, value: Any) -> AsyncIterator[Any]:
        """What `with value` gives, or `value` itself where it is no context manager."""
        names = ("__aenter__", "__aexit__") if hasattr(value, "__aenter__") else ("__enter__", "__exit__")
        if isinstance(value, os.PathLike) or not hasattr(value, names[0]):
            yield value
            return
        inside = await self.call(getattr(value, names[0]))
        try:
            yield inside
        finally:
            await self.call(getattr(value, names[1]), None, None, None)

    def close(self) -> None:
        if self._worker is not None:
            self._worker.stop()


async def _let_end(running: "asyncio.Future[Any]") -> None:
    try:
        await asyncio.wait([running], timeout=_GRACE_SECONDS)
    finally:
        if not running.cancel() and not running.cancelled():
            running.exception()


async def _on_agents_loop(start: Callable[[], Awaitable[Any] | Any]) -> Any:
    loop = _agents_loop()
    tasks: list[asyncio.Task[Any] | None] = []

    async def run() -> Any:
        tasks.append(asyncio.current_task())
        try:
            result = start()
            return await result if inspect.isawaitable(result) else result
        except (SystemExit, KeyboardInterrupt) as error:  # Either would end the loop.
            raise RuntimeError(f"The call raised {error!r}") from error

    running = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), loop))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks if task])
        await _let_end(running)
        raise


def _agents_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="eval-protocol-agents", daemon=True).start()
        return loop
