"""Running user code on the caller's thread, from the rollout loop, within a time limit."""

import asyncio
import contextlib
import contextvars
import inspect
import signal
import sys
import threading
import time
import types
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

from eval_protocol._clock import Waits
from eval_protocol._engine._loops import on_rollout_loop
from eval_protocol._engine._relay import Relay

# SIGALRM is no use here, since scorers such as math-verify set and clear it themselves.
_SIGNAL = getattr(signal, "SIGRTMAX", None) or getattr(signal, "SIGUSR2", None)
_RETRY_SECONDS = 0.1
_GRACE_SECONDS = 1.0


class Overdue(BaseException):
    """Raised inside code that has run out of time. It is no Exception, so that the usual handlers let it pass."""


class _Call:
    """One call of a function, and how long it has had."""

    def __init__(self, function: Callable[[], Any], limit: float | None) -> None:
        self.function = function
        self.limit = limit
        self.context = contextvars.copy_context()
        self.task: asyncio.Task[None] | None = None
        self.abandoned = False
        self.started: float | None = None
        self.busy_at_start = 0.0
        self.own_busy = 0.0
        self.overdue_since: float | None = None


class Caller:
    """Make it on the caller's running loop; `call` it from any loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls = Relay(self._loop)
        self._results: dict[asyncio.AbstractEventLoop, Relay] = {}
        self._thread = threading.current_thread()
        self._holder: tuple[_Call, float] | None = None
        self._busy = 0.0
        self._interrupted = False

    async def call(self, function: Callable[[], Any], limit: float | None = None) -> Any:
        """The result of `function()`, awaited if need be. Raises Overdue once it has had `limit` seconds."""
        if limit is not None and asyncio.get_running_loop() is self._loop:
            # The time is kept on another thread, since the call may block this one.
            return await on_rollout_loop(self.call(function, limit))
        call = _Call(function, limit)
        outcome: asyncio.Future[tuple[Any, BaseException | None]] = asyncio.get_running_loop().create_future()
        waits = None if limit is None else Waits(call.context, partial(self._used, call))
        self._calls.send_soon(partial(self._start, call, outcome))
        try:
            if limit is not None and waits is not None:
                await self._enforce(call, limit, waits, outcome)
            value, error = await outcome
        except asyncio.CancelledError:
            self._abandon(call)
            raise
        if error is not None:
            raise error
        return value

    def _start(self, call: _Call, outcome: asyncio.Future[Any]) -> None:
        call.task = self._loop.create_task(self._run(call, outcome), context=call.context)

    def _abandon(self, call: _Call) -> None:
        call.abandoned = True
        with contextlib.suppress(RuntimeError):  # The caller's loop has closed.
            self._loop.call_soon_threadsafe(lambda: call.task and call.task.cancel())

    async def _run(self, call: _Call, outcome: asyncio.Future[Any]) -> None:
        if call.abandoned or self._interrupted:
            return
        value, error = None, None
        try:
            value = await (result_of(call.function) if call.limit is None else self._metered(call))
        except KeyboardInterrupt:
            # It goes out through the loop, since nobody awaits this task.
            self._interrupted = True
            self._loop.call_soon(_raise_interrupt)
            return
        except BaseException as raised:  # noqa: BLE001 - it is raised again on the other thread
            error = raised
        loop = outcome.get_loop()
        relay = self._results.get(loop) or self._results.setdefault(loop, Relay(loop))
        relay.send(partial(_deliver, outcome, (value, error)))

    @types.coroutine
    def _metered(self, call: _Call) -> Generator[Any, Any, Any]:
        """Step the call by hand, to know who holds the thread. Time that another call holds it is not this one's."""
        if self._takes_signals() and _SIGNAL:
            signal.signal(_SIGNAL, self._on_signal)
        coroutine = result_of(call.function)
        call.busy_at_start, call.started = self._busy, time.monotonic()
        resume: Callable[[Any], Any] = coroutine.send
        value = None
        tracer = sys.gettrace()
        while True:
            since = time.monotonic()
            try:
                self._holder = (call, since)
                waiting_for = resume(value)
            except StopIteration as done:
                return done.value
            finally:
                self._holder = None
                held = time.monotonic() - since
                self._busy += held
                call.own_busy += held
                if call.overdue_since is not None:
                    sys.settrace(tracer)
            try:
                resume, value = coroutine.send, (yield waiting_for)
            except BaseException as thrown:  # noqa: BLE001 - it is thrown into the call
                resume, value = coroutine.throw, thrown

    def _used(self, call: _Call) -> float:
        if call.started is None:
            return 0.0
        holder, now = self._holder, time.monotonic()
        others = self._busy - call.busy_at_start - call.own_busy
        if holder and holder[0] is not call:
            others += now - holder[1]
        return now - call.started - others

    async def _enforce(self, call: _Call, limit: float, waits: Waits, outcome: asyncio.Future[Any]) -> None:
        while not outcome.done() and (left := limit + waits.seconds() - self._used(call)) > 0:
            await asyncio.wait([outcome], timeout=max(left, _RETRY_SECONDS / 2))
        if outcome.done():
            return
        call.overdue_since = time.monotonic()
        self._abandon(call)
        # Whatever it returns from here on is too late: it may have caught the interruption and made up a score.
        while not outcome.done() and (self._holds(call) or time.monotonic() - call.overdue_since < _GRACE_SECONDS):
            if self._holds(call):
                self._interrupt()
            await asyncio.wait([outcome], timeout=_RETRY_SECONDS)
        raise Overdue

    def _holds(self, call: _Call) -> bool:
        holder = self._holder
        return holder is not None and holder[0] is call

    def _takes_signals(self) -> bool:
        return self._thread is threading.main_thread()

    def _interrupt(self) -> None:
        ident = self._thread.ident or 0
        if self._takes_signals() and _SIGNAL:
            signal.pthread_kill(ident, _SIGNAL)
        else:
            import ctypes

            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(Overdue))

    def _on_signal(self, number: int, frame: types.FrameType | None) -> None:
        overdue_since = self._holder[0].overdue_since if self._holder else None
        if overdue_since is None or frame is None or frame.f_code.co_filename == __file__:
            return
        if time.monotonic() - overdue_since > _GRACE_SECONDS:
            _raise_on_next_line(frame)
        raise Overdue


async def result_of(function: Callable[[], Any]) -> Any:
    value = function()
    return await value if inspect.isawaitable(value) else value


def _deliver(outcome: asyncio.Future[Any], result: object) -> None:
    if not outcome.done():
        outcome.set_result(result)


def _raise_interrupt() -> None:
    raise KeyboardInterrupt


def _raise_on_next_line(frame: types.FrameType | None) -> None:
    """For a loop around a bare `except:`. The next line to run is in its handler, where nothing catches."""

    def trace(traced: types.FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            raise Overdue
        return trace

    while frame is not None and frame.f_code.co_filename != __file__:
        frame.f_trace = trace
        frame = frame.f_back
    sys.settrace(lambda *_: None)
