"""Handing callbacks to another thread's event loop."""

import asyncio
from collections import deque
from collections.abc import Callable


class Relay:
    """Like `call_soon_threadsafe`, but callbacks share a wake-up, which costs system calls and a fight for the GIL."""

    def __init__(self, target: asyncio.AbstractEventLoop) -> None:
        self._target = target
        self._callbacks: deque[Callable[[], object]] = deque()
        self._awake = False

    def send(self, callback: Callable[[], object]) -> None:
        if self._add(callback):
            self._wake()

    def send_soon(self, callback: Callable[[], object]) -> None:
        """With whatever else the running loop sends in this iteration. For a loop that nothing blocks."""
        if self._add(callback):
            asyncio.get_running_loop().call_soon(self._wake)

    def _add(self, callback: Callable[[], object]) -> bool:
        self._callbacks.append(callback)
        if self._awake:
            return False
        self._awake = True
        return True

    def _wake(self) -> None:
        self._target.call_soon_threadsafe(self._run)

    def _run(self) -> None:
        self._awake = False
        while self._callbacks:
            self._callbacks.popleft()()
