"""What all requests on one event loop share. It closes with the loop, or at exit, so policies need no closing."""

import asyncio
import atexit
import contextlib
import socket
from collections import defaultdict
from collections.abc import AsyncGenerator, Hashable
from typing import TYPE_CHECKING, Any

from eval_protocol.policies._throttle import Throttle

if TYPE_CHECKING:
    import aiohttp

# Under uvicorn's five seconds, so that a request is not written to a connection that the server is closing.
_KEEP_ALIVE = 4.0
_CONNECT_TIMEOUT = 10.0
# The values of Anthropic's SDK. macOS calls the first TCP_KEEPALIVE.
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 60, "TCP_KEEPCNT": 5}


def _probing_socket(address: tuple[Any, ...]) -> socket.socket:
    """A reply that is not streamed is silent for minutes, and a NAT forgets a silent connection."""
    made = socket.socket(*address[:3])
    with contextlib.suppress(OSError):  # Some systems name an option that they do not have.
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _PROBES.items():
            if hasattr(socket, name):
                made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


class LoopResources:
    def __init__(self) -> None:
        self.throttles: defaultdict[Hashable, Throttle] = defaultdict(Throttle)
        self._session: aiohttp.ClientSession | None = None
        self.lifetime = self._close_with_loop()

    @property
    def session(self) -> "aiohttp.ClientSession":
        if self._session is None:
            import aiohttp

            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE, socket_factory=_probing_socket),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_TIMEOUT),
            )
        return self._session

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        # A loop has no hook for its end, but asyncio.run finishes every open generator before closing it.
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            _by_loop.pop(loop, None)
            await self.close()


_by_loop: dict[asyncio.AbstractEventLoop, LoopResources] = {}


async def loop_resources() -> LoopResources:
    loop = asyncio.get_running_loop()
    if (resources := _by_loop.get(loop)) is None:
        resources = _by_loop[loop] = LoopResources()
        await anext(resources.lifetime)
        for ended in [other for other in list(_by_loop) if other.is_closed()]:
            if left_over := _by_loop.pop(ended, None):
                await left_over.close()
    return resources


@atexit.register
def _close_at_exit() -> None:
    for loop, resources in list(_by_loop.items()):
        if loop.is_running():
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(resources.close(), loop).result(timeout=1)
        elif loop.is_closed():
            asyncio.run(resources.close())
        else:
            loop.run_until_complete(resources.close())
