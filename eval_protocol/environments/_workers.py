"""Calling the user's code, sync or async, without ever blocking the event loop."""

import asyncio
import contextvars
import inspect
import queue
import threading
import warnings
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from eval_protocol._clock import on_own_time, time_limit
from eval_protocol.exceptions import DeadlineExceededError

_Job = tuple[Future[Any], Callable[[], Any]]

_BLOCKING_SECONDS = 1.0


class Worker:
    """Runs sync calls on one thread, since SQLite and Playwright objects belong to the thread that made them.

    A thread cannot be killed. One whose call was abandoned is left behind, as a daemon, and the next call gets a new
    one. That is why this is no executor, whose threads keep the process alive.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] | None = None

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await _awaited(function, function(*args, **kwargs))
        if self._jobs is None:
            self._jobs = queue.SimpleQueue()
            threading.Thread(target=_work, args=(self._jobs,), name="eval-protocol-call", daemon=True).start()
        future: Future[Any] = Future()
        self._jobs.put((future, partial(contextvars.copy_context().run, function, *args, **kwargs)))
        try:
            result = await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self.stop()
            raise
        return await _awaited(function, result) if inspect.isawaitable(result) else result

    def stop(self) -> None:
        if self._jobs is not None:
            self._jobs.put(None)
            self._jobs = None


async def _awaited(function: Callable[..., Any], work: Awaitable[Any]) -> Any:
    try:
        return await on_own_time(work, partial(_report_blocking, function))
    except SystemExit as error:
        raise _as_failure(error) from error


def _report_blocking(function: Callable[..., Any], seconds: float) -> None:
    if seconds >= _BLOCKING_SECONDS:
        while isinstance(function, partial):
            function = function.func
        warnings.warn(
            f"{getattr(function, '__qualname__', type(function).__name__)} is async, and blocked the event loop for "
            f"over {_BLOCKING_SECONDS:g} s. Every other episode waited, and no time limit could end it. "
            "Make it a plain def, which runs on a thread.",
            stacklevel=1,
        )


def _as_failure(error: BaseException) -> Exception:
    """asyncio cannot carry a StopIteration, and a SystemExit would end the loop that every rollout shares."""
    return RuntimeError(f"The call raised {error!r}")


def _work(jobs: queue.SimpleQueue[_Job | None]) -> None:
    for future, job in iter(jobs.get, None):
        if not future.set_running_or_notify_cancel():
            continue
        try:
            future.set_result(job())
        except (StopIteration, SystemExit) as error:
            future.set_exception(_as_failure(error))
        except BaseException as error:  # noqa: BLE001  (raised again where it is awaited)
            future.set_exception(error)


async def call_once(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A call on a thread of its own, so that it neither waits for others nor holds them up."""
    worker = Worker()
    try:
        return await worker.call(function, *args, **kwargs)
    finally:
        worker.stop()


class deadline:
    """A `time_limit`, with an error that names what took too long and the setting that allows more."""

    def __init__(self, seconds: float | None, what: str, setting: str) -> None:
        self._limit = time_limit(seconds)
        self._seconds, self._what, self._setting = seconds, what, setting

    async def __aenter__(self) -> None:
        await self._limit.__aenter__()

    async def __aexit__(self, *exc_info: Any) -> None:
        try:
            await self._limit.__aexit__(*exc_info)
        except TimeoutError:
            raise DeadlineExceededError(
                f"{self._what} took over {self._seconds:g} s. If it needs longer, raise {self._setting}."
            ) from None
