"""Sharing a server that holds only so many sessions. Waiting for one is not a failure, so it uses no retry."""

import asyncio
import math
import time
import warnings
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from eval_protocol._clock import waiting
from eval_protocol.exceptions import ResourceExhaustedError

_T = TypeVar("_T")

_WARN_AFTER_SECONDS = 30.0
_GIVE_UP_AFTER_SECONDS = 600.0


class ServerFullError(Exception):
    def __init__(self, sessions: int | None = None) -> None:
        self.sessions = sessions


class Seats:
    """This process's sessions on one server. There is no limit until the server names one."""

    def __init__(self, server: str) -> None:
        self.limit = math.inf
        self._server = server
        self._taken = 0
        self._playing = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._starved_since: float | None = None
        self._warned = False

    async def enter(self, begin: Callable[[], Awaitable[_T]]) -> _T:
        """Take a seat and `begin`, again and again while the server is full. Unless this raises, call `leave`."""
        delay = 0.01
        while True:
            await self._take()
            try:
                result = await begin()
            except ServerFullError as full:
                self.limit = full.sessions or self.limit
                self._free()
            except BaseException:
                self._free()
                raise
            else:
                self._playing += 1
                self._starved_since = None
                return result
            self._check_patience()
            with waiting():
                await asyncio.sleep(delay)
            delay = min(delay * 2, 1.0)

    def leave(self) -> None:
        self._playing -= 1
        self._free()

    async def _take(self) -> None:
        if self._taken < self.limit:
            self._taken += 1
            return
        seat = asyncio.get_running_loop().create_future()
        self._waiting.append(seat)
        try:
            with waiting():
                await seat
        except asyncio.CancelledError:
            if not seat.cancelled():
                self._free()
            raise

    def _free(self) -> None:
        self._taken -= 1
        while self._waiting and self._taken < self.limit:
            seat = self._waiting.popleft()
            if not seat.done():
                self._taken += 1
                seat.set_result(None)

    def _check_patience(self) -> None:
        """While one of our episodes plays, a seat will come free. Another client's may never."""
        if self._playing:
            return
        self._starved_since = self._starved_since or time.monotonic()
        waited = time.monotonic() - self._starved_since
        problem = f"Other clients, or steps that hang, have held every session of {self._server} for {waited:.0f} s."
        if waited >= _GIVE_UP_AFTER_SECONDS:
            self._warned = False  # The error may keep these seats alive until the next run uses them.
            raise ResourceExhaustedError(f"{problem} Close them, or raise its max_concurrent_envs.", permanent=True)
        if waited >= _WARN_AFTER_SECONDS and not self._warned:
            self._warned = True
            warnings.warn(f"{problem} Still waiting for one.", stacklevel=1)


_seats: weakref.WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], Seats] = weakref.WeakValueDictionary()


def seats_at(server: str) -> Seats:
    """Everyone on this loop who plays on `server` queues together. The limit is forgotten when the last one is done."""
    return _seats.setdefault((asyncio.get_running_loop(), server), Seats(server))
