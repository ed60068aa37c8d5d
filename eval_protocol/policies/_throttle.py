"""Slowing down for one endpoint while it answers 429, and speeding up again afterwards.

Finding a limit means running into it. So once a working endpoint has shown one, a refused request is queued again,
and its waiting uses up no try. Any other refusal is raised, for the caller to retry.
"""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from eval_protocol._clock import free_if_it_fails, waiting
from eval_protocol.exceptions import ResourceExhaustedError

_T = TypeVar("_T")

_SIGNS_OF_A_LIMIT = ((5, 5), (12, 24))
"""So many refused, out of so many sent in a row. Scattered refusals are noise, and slow nobody else."""
_MOST_REQUEUES = 10
_HOLD_SECONDS, _HOLD_ANSWERS = 3.0, 10
"""What must pass after a pause before concurrency grows again."""
_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 64.0
_SHORTEST_GAP = 0.01
_LONGEST_GAP = 2.0
_GAP_DECAY = 0.97


class Throttle:
    def __init__(self) -> None:
        self._limit = math.inf
        self._gap = 0.0
        """Seconds between requests, for when one at a time is still too fast."""
        self._in_flight = self._sent = self._sent_at_cut = self._answers_since_cut = self._fruitless_cuts = 0
        self._send_at = self._grow_at = -math.inf
        self._working = False
        self._refused: deque[int] = deque(maxlen=32)
        self._waiting: deque[asyncio.Future[int]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, send: Callable[[], Awaitable[_T]]) -> _T:
        """Await `send()` when the endpoint has room."""
        for _ in range(_MOST_REQUEUES):
            try:
                with free_if_it_fails():
                    return await self._send_once(send)
            except ResourceExhaustedError as error:
                wait = error.retry_after or _SHORTEST_PAUSE
                limited = self._working and self._limit < math.inf
                if not limited or wait > _LONGEST_PAUSE:
                    raise
            with waiting():
                await asyncio.sleep(wait)
        return await self._send_once(send)

    async def _send_once(self, send: Callable[[], Awaitable[_T]]) -> _T:
        number = await self._enter()
        try:
            reply = await send()
        except ResourceExhaustedError as error:
            self._on_refusal(number, error.retry_after or 0)
            raise
        else:
            self._on_answer(number)
            return reply
        finally:
            self._leave()

    async def _enter(self) -> int:
        """Waits for room, and returns the request's place in the order of sending."""
        admitted: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._waiting.append(admitted)
        self._release()
        try:
            with waiting():
                return await admitted
        except asyncio.CancelledError:
            if not admitted.cancelled():
                self._leave()
            raise

    def _leave(self) -> None:
        self._in_flight -= 1
        self._release()

    def _release(self) -> None:
        while self._waiting and self._in_flight < self._limit:
            if (wait := self._send_at - _now()) > 0:
                if self._timer:
                    self._timer.cancel()
                self._timer = asyncio.get_running_loop().call_later(wait, self._release)
                return
            if not (admitted := self._waiting.popleft()).cancelled():
                self._in_flight += 1
                self._sent += 1
                self._send_at = _now() + self._gap
                admitted.set_result(self._sent)

    def _on_answer(self, number: int) -> None:
        self._working = True
        self._answers_since_cut += 1
        if number > self._sent_at_cut:
            self._fruitless_cuts = 0
        self._gap = self._gap * _GAP_DECAY if self._gap > _SHORTEST_GAP / 2 else 0.0
        if _now() >= self._grow_at and self._answers_since_cut >= _HOLD_ANSWERS:
            self._limit += 1

    def _on_refusal(self, number: int, retry_after: float) -> None:
        # Nine doubling pauses outlast a quota that is counted by the minute.
        if self._fruitless_cuts > (9 if self._working else 2):
            # Waiting has not helped, so requests may as well fail quickly.
            self._limit, self._gap, self._working = math.inf, 0.0, False
            self._send_at = -math.inf
        elif number <= self._sent_at_cut:
            self._keep_to_those_accepted()
        elif self._shows_a_limit(number):
            self._keep_to_those_accepted()
            self._cut(retry_after)

    def _keep_to_those_accepted(self) -> None:
        self._limit = max(1, min(self._limit, self._in_flight - 1))

    def _shows_a_limit(self, number: int) -> bool:
        self._refused.append(number)
        # Refusals can arrive out of order, so every stretch that holds this request counts.
        return any(
            sum(first <= other < first + stretch for other in self._refused) >= refused
            for refused, stretch in _SIGNS_OF_A_LIMIT
            for first in self._refused
            if first <= number < first + stretch
        )

    def _cut(self, retry_after: float) -> None:
        if self._in_flight == 1 and self._fruitless_cuts == 0:
            self._gap = min(max(2 * self._gap, _SHORTEST_GAP), _LONGEST_GAP)
        self._send_at = _now() + min(max(retry_after, _SHORTEST_PAUSE * 2**self._fruitless_cuts), _LONGEST_PAUSE)
        self._grow_at = self._send_at + _HOLD_SECONDS
        self._sent_at_cut = self._sent
        self._answers_since_cut = 0
        self._refused.clear()
        self._fruitless_cuts += 1


def _now() -> float:
    return asyncio.get_running_loop().time()
