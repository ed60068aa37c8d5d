"""Slowing down for one endpoint while it answers 429, and speeding up again afterwards.

Nothing is sent twice here. The aim is that a request's few tries are enough: one that has been refused goes ahead of
the others, and one that has been refused twice is sent only after a lull.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from eval_protocol.exceptions import ResourceExhaustedError

_T = TypeVar("_T")

_RUN = 5
"""A limit refuses requests that were sent one after another. Scattered refusals are noise, and slow nobody else."""
_HOLD = 3.0
"""Seconds after a cut before concurrency grows again."""
_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 64.0
_SHORTEST_GAP = 0.01
_LONGEST_GAP = 2.0
_GAP_DECAY = 0.98
_REMEMBERED = 10_000


class Throttle:
    def __init__(self) -> None:
        self._limit = self._safe_limit = math.inf
        self._in_flight = self._sent = self._sent_at_cut = 0
        self._gap = self._pause = self._send_at = self._grow_at = 0.0
        self._fruitless_cuts = 0
        self._ever_answered = False
        self._refused_numbers: deque[int] = deque(maxlen=8 * _RUN)
        self._refusals: dict[int, int] = {}
        self._waiting: tuple[deque[asyncio.Future[int]], ...] = (deque(), deque(), deque())
        """Queues by how often the request has been refused."""
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, identity: int, send: Callable[[], Awaitable[_T]]) -> _T:
        """Await `send()` when the endpoint has room. `identity` is the same for every try of one request."""
        refusals = self._refusals.pop(identity, 0)
        number = await self._enter(min(refusals, 2))
        try:
            reply = await send()
        except ResourceExhaustedError as error:
            self._refusals[identity] = refusals + 1
            if len(self._refusals) > _REMEMBERED:
                del self._refusals[next(iter(self._refusals))]
            self._on_refusal(number, error.retry_after)
            raise
        else:
            self._on_answer()
            return reply
        finally:
            self._leave()

    async def _enter(self, refusals: int) -> int:
        if refusals == 2 and self._ever_answered:
            self._hold_back(self._pause)
        if not any(self._waiting) and self._has_room(refusals) and time.monotonic() >= self._send_at:
            return self._admit()
        admitted: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._waiting[refusals].append(admitted)
        self._release()
        try:
            return await admitted
        except asyncio.CancelledError:
            if not admitted.cancelled():
                self._leave()
            raise

    def _leave(self) -> None:
        self._in_flight -= 1
        self._release()

    def _has_room(self, refusals: int) -> bool:
        return self._in_flight < (self._safe_limit if refusals == 2 else self._limit)

    def _admit(self) -> int:
        self._in_flight += 1
        self._sent += 1
        if self._gap:
            self._send_at = time.monotonic() + self._gap
        return self._sent

    def _release(self) -> None:
        # Until the endpoint answers again, it is probed with the requests that have the most tries left.
        for refusals in (0, 1, 2) if self._fruitless_cuts else (2, 1, 0):
            queue = self._waiting[refusals]
            while queue:
                if queue[0].cancelled():
                    queue.popleft()
                elif not self._has_room(refusals):
                    return
                elif (wait := self._send_at - time.monotonic()) > 0:
                    self._release_after(wait)
                    return
                else:
                    queue.popleft().set_result(self._admit())

    def _release_after(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._release)

    def _hold_back(self, seconds: float) -> None:
        self._send_at = max(self._send_at, time.monotonic() + seconds)

    def _on_answer(self) -> None:
        self._ever_answered = True
        self._fruitless_cuts = 0
        self._gap = self._gap * _GAP_DECAY if self._gap > _SHORTEST_GAP / 10 else 0.0
        if self._limit < math.inf and time.monotonic() >= self._grow_at:
            self._limit += 1

    def _on_refusal(self, number: int, retry_after: float | None) -> None:
        self._refused_numbers.append(number)
        self._pause = min(_SHORTEST_PAUSE if retry_after is None else retry_after, _LONGEST_PAUSE)
        if self._is_hopeless():
            # Waiting has not helped, so requests may as well fail quickly.
            self._limit = self._safe_limit = math.inf
            self._gap = 0.0
        elif self._fruitless_cuts or self._is_in_run(number):
            self._limit = self._safe_limit = max(1, min(self._limit, self._in_flight - 1))
            if number > self._sent_at_cut:
                self._cut(retry_after)

    def _is_hopeless(self) -> bool:
        # Eight doubling pauses outlast a quota that is counted by the minute.
        return self._fruitless_cuts >= (8 if self._ever_answered else 3)

    def _is_in_run(self, number: int) -> bool:
        refused = set(self._refused_numbers)
        return any(refused.issuperset(range(first, first + _RUN)) for first in range(number - _RUN + 1, number + 1))

    def _cut(self, retry_after: float | None) -> None:
        if self._limit == 1 and self._fruitless_cuts == 0:
            # Even one at a time is too fast, so requests are spaced out.
            self._gap = min(max(2 * self._gap, _SHORTEST_GAP), _LONGEST_GAP)
        self._hold_back(_SHORTEST_PAUSE * 2**self._fruitless_cuts if retry_after is None else self._pause)
        self._grow_at = self._send_at + _HOLD
        self._sent_at_cut = self._sent
        self._fruitless_cuts += 1
