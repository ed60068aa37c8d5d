"""Time limits that charge only an episode's own time.

The world's time is not the model's. A limit stands still while the code inside it is `waiting()`, and while something
else holds the event loop. Limits follow the context, so a layer that waits need not know which ones there are.
"""

import asyncio
import math
import threading
import time
import types
from collections.abc import Awaitable, Callable, Generator
from contextvars import Context, ContextVar
from typing import Any, Self, TypeVar

_T = TypeVar("_T")

_BEAT_SECONDS = 0.02
"""Of each stretch in which the loop is held, at most this much is charged to the others."""
_SHORTEST_TIMER, _LONGEST_TIMER = 1e-3, 1e9

_limits: ContextVar[tuple["time_limit", ...]] = ContextVar("eval_protocol_time_limits", default=())
_waits: ContextVar[tuple["Waits", ...]] = ContextVar("eval_protocol_waits", default=())
_lock = threading.Lock()


class _LoopClock:
    """Stands still whenever its loop is late for a beat. It beats only while a limit needs it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.users = 0
        self.claimed = 0.0
        """How much of the lateness is already put down to whoever caused it."""
        self._state = 0.0, math.inf
        self._beat()

    def _beat(self) -> None:
        now = time.monotonic()
        self._state = self.lateness(now), now + _BEAT_SECONDS  # One value, since other threads read it.
        self._timer = self.call_later(_BEAT_SECONDS, self._beat)

    def call_later(self, seconds: float, function: Callable[..., None], *args: object) -> asyncio.TimerHandle:
        # A cancelled timer stays on the loop for a while, and the caller's context would keep its row in memory.
        return self.loop.call_later(min(seconds, _LONGEST_TIMER), function, *args, context=Context())

    def lateness(self, now: float) -> float:
        so_far, due = self._state
        return so_far + max(0.0, now - due)

    def read(self) -> float:
        now = time.monotonic()
        return now - self.lateness(now)

    @classmethod
    def take(cls) -> "_LoopClock":
        loop = asyncio.get_running_loop()
        clock = _clocks[loop] = _clocks.get(loop) or cls(loop)
        clock.users += 1
        return clock

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            self._timer.cancel()
            del _clocks[self.loop]


_clocks: dict[asyncio.AbstractEventLoop, _LoopClock] = {}


class time_limit:
    """`asyncio.timeout`, on the episode's own time. None is no limit."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._timeout = asyncio.timeout(None)
        self._charged = 0.0
        self._waits = 0
        self._is_open = False

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        if self._seconds is not None:
            self._clock = _LoopClock.take()
            self._since = self._clock.read()
            self._timer = self._clock.call_later(self._seconds, self._check, self._seconds)
            self._outer, self._is_open = _limits.get(), True
            _limits.set((*self._outer, self))
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        if self._seconds is not None:
            _limits.set(self._outer)
            self._is_open = False
            self._timer.cancel()
            self._clock.release()
        await self._timeout.__aexit__(*exc_info)

    def expired(self) -> bool:
        return self._timeout.expired()

    def charged(self) -> float:
        """The seconds so far. With a limit of infinity, this is a stopwatch."""
        return self._account()

    def _check(self, seconds: float) -> None:
        """No more is ever charged than has passed, so a check after what is left is never late."""
        left = seconds - self._account()
        if left > 0 or self._waits:
            delay = max(left, _BEAT_SECONDS if self._waits else _SHORTEST_TIMER)
            self._timer = self._clock.call_later(delay, self._check, seconds)
        else:
            self._timeout.reschedule(self._clock.loop.time())

    def _account(self, *, waits: int = 0, held: float = 0.0, at_most: float = math.inf) -> float:
        """Bring the charge up to date, apply a change, and return the seconds charged."""
        with _lock:
            now = self._clock.read()
            if not self._waits:
                self._charged += now - self._since + held
            self._charged, self._since = min(self._charged, at_most), now
            self._waits += waits
            return self._charged


class Waits:
    """How long the code in a context has been `waiting()`, for a limit that keeps a clock of its own."""

    def __init__(self, context: Context, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._seconds = self._since = 0.0
        self._open = 0
        context.run(_waits.set, (self,))

    def seconds(self) -> float:
        return self._account()

    def _account(self, *, waits: int = 0) -> float:
        with _lock:
            now = self._clock()
            self._seconds += now - self._since if self._open else 0
            self._since, self._open = now, self._open + waits
            return self._seconds


class waiting:
    """What happens inside is a wait for the world: a rate limit, a queue, a pause before a retry. On any thread."""

    def __enter__(self) -> None:
        self._limits: tuple[time_limit | Waits, ...] = (*_limits.get(), *_waits.get())
        for limit in self._limits:
            limit._account(waits=1)

    def __exit__(self, *exc_info: object) -> None:
        for limit in self._limits:
            limit._account(waits=-1)


class free_if_it_fails:
    """For an attempt that will be made again if it raises. Only the one that succeeds is charged."""

    def __enter__(self) -> None:
        self._before = [(limit, limit._account()) for limit in _limits.get()]

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            for limit, charged in self._before:
                limit._account(at_most=charged)


async def charge(seconds: float) -> None:
    """For work that is skipped, such as a cached reply: the limits end where they would have without the short cut."""
    for limit in _limits.get():
        if (
            limit._seconds is not None
            and limit._is_open
            and not limit.expired()
            and limit._clock.loop is asyncio.get_running_loop()
        ):
            limit._account(held=seconds)
            limit._timer.cancel()
            limit._check(limit._seconds)
            if limit._timeout.when() is not None:
                await asyncio.sleep(_BEAT_SECONDS)  # The limit's cancellation lands here.


@types.coroutine
def on_own_time(work: Awaitable[_T], held: Callable[[float], None] | None = None) -> Generator[Any, Any, _T]:
    """Await code that may hold the loop, and charge that to its own limits. `held` hears how long each stretch was."""
    loop, steps = asyncio.get_running_loop(), work.__await__()
    resume: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        started = time.monotonic()
        try:
            awaited = resume(value)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        finally:
            _claim_lateness(loop, started)
            if held is not None:
                held(time.monotonic() - started)
        try:
            resume, value = steps.send, (yield awaited)
        except BaseException as error:  # noqa: BLE001  (it is raised inside `work`)
            resume, value = steps.throw, error


def _claim_lateness(loop: asyncio.AbstractEventLoop, since: float) -> None:
    if clock := _clocks.get(loop):
        before, clock.claimed = max(clock.claimed, clock.lateness(since)), clock.lateness(time.monotonic())
        for limit in _limits.get() if clock.claimed > before else ():
            if limit._clock is clock:
                limit._account(held=clock.claimed - before)
