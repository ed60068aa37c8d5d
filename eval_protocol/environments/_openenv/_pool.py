"""The servers that an experiment started: one for each task, started when an episode first needs it."""

import asyncio
import weakref
from collections import Counter
from collections.abc import Callable

from eval_protocol.environments._openenv._launch import LocalServer
from eval_protocol.environments._workers import call_once

_Entry = tuple[LocalServer, asyncio.Task[None]]


class ServerPool:
    def __init__(self, make: Callable[[str | None], LocalServer], startup_timeout: float, size: int) -> None:
        self._make = make
        self._startup_timeout = startup_timeout
        self._size = size
        self._servers: dict[str | None, _Entry] = {}
        self._users: Counter[str | None] = Counter()
        self._released = asyncio.Event()
        self._lock = asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        # For a processor that is called by hand and never cleaned up.
        weakref.finalize(self, _stop_all, self._servers)

    async def acquire(self, task: str | None) -> str:
        """The URL of a running server for `task`. Unless this raises, call `release`."""
        if self._loop is not asyncio.get_running_loop():
            self._loop, self._released, self._lock = asyncio.get_running_loop(), asyncio.Event(), asyncio.Lock()
        server, launching = await self._reserve(task)
        try:
            await asyncio.shield(launching)
        except BaseException:
            self.release(task)
            raise
        return server.url

    def release(self, task: str | None) -> None:
        self._users[task] -= 1
        self._released.set()

    async def _reserve(self, task: str | None) -> _Entry:
        while True:
            async with self._lock:
                if task in self._servers and _has_died(*self._servers[task]):
                    await self._retire(task)
                if task not in self._servers and len(self._servers) >= self._size:
                    for idle in [other for other in self._servers if not self._users[other]][:1]:
                        await self._retire(idle)
                if task not in self._servers and len(self._servers) < self._size:
                    server = self._make(task)
                    self._servers[task] = server, asyncio.create_task(server.launch(self._startup_timeout))
                if task in self._servers:
                    self._users[task] += 1
                    return self._servers[task]
                self._released.clear()
            await self._released.wait()

    async def _retire(self, task: str | None) -> None:
        await call_once(self._servers[task][0].close)
        del self._servers[task]

    async def aclose(self) -> None:
        launches = [launching for _, launching in self._servers.values() if not launching.done()]
        for launching in launches:
            launching.cancel()
        await asyncio.gather(*launches, return_exceptions=True)
        await asyncio.gather(*map(self._retire, list(self._servers)))

    def close(self) -> None:
        _stop_all(self._servers)


def _has_died(server: LocalServer, launching: asyncio.Task[None]) -> bool:
    """One that never came up is not started again: every episode gets its error."""
    if not launching.done():
        return False
    return launching.cancelled() or (launching.exception() is None and server.failure() is not None)


def _stop_all(servers: dict[str | None, _Entry]) -> None:
    while servers:
        servers.popitem()[1][0].close()
