"""An OpenEnv server at a URL: finding out which generation it is, and what its actions look like."""

import asyncio
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import aiohttp
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from eval_protocol._clock import waiting
from eval_protocol._hosts import is_in_a_no_proxy_range, is_loopback
from eval_protocol._secrets import redact, scrub
from eval_protocol.environments._workers import call_once, deadline
from eval_protocol.exceptions import ConfigurationError, UnavailableError, UnreachableError

# A full-HD screenshot, sent as a list of integers, is 23 MB.
LARGEST_REPLY = 256 * 2**20
_LARGE_REPLY = 2**20
_NO_SUCH_SOCKET = (400, 403, 404, 405, 426)
_STILL_WAKING = (502, 503, 504)
_WAKING_POLL_SECONDS = 2.0


def space_subdomain(repo_id: str) -> str:
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repo_id):
        raise ConfigurationError(f"hub_repo_id is {repo_id!r}. It should be a Space's id, such as 'openenv/echo_env'.")
    return re.sub("[^a-z0-9]", "-", repo_id.lower())


def space_url(repo_id: str) -> str:
    template = os.environ.get("EP_HUB_SPACE_URL") or "https://{subdomain}.hf.space"
    return template.replace("{subdomain}", space_subdomain(repo_id))


def is_space(url: str) -> bool:
    return (urlsplit(url).hostname or "").endswith(".hf.space")


def http_url(address: str) -> str:
    """The base URL, from any of the ways that people write it."""
    parts = urlsplit(address if "://" in address else f"http://{address}")
    scheme = {"ws": "http", "wss": "https"}.get(parts.scheme, parts.scheme)
    if scheme not in ("http", "https") or not parts.hostname:
        raise ConfigurationError(f"{scrub(address)!r} is no server's URL. Give one such as 'http://127.0.0.1:8000'.")
    return urlunsplit((scheme, parts.netloc, parts.path.rstrip("/").removesuffix("/ws"), parts.query, ""))


async def parse_json(text: str | bytes, sender: str) -> Any:
    try:
        if len(text) < _LARGE_REPLY:
            return json.loads(text)
        # The C parser holds the GIL to the end, unless it has Python to call.
        return await call_once(json.loads, text, parse_int=lambda digits: int(digits))
    except (ValueError, RecursionError):
        raise UnavailableError(f"{sender} sent something that is not JSON: {text[:200]!r}") from None


@dataclass(frozen=True)
class Description:
    has_sockets: bool
    action_schema: dict[str, Any] | None = None


class Server:
    def __init__(self, url: str, headers: Mapping[str, str] | None, timeout: float | None) -> None:
        self.url = http_url(url)
        self.name = scrub(self.url)
        self.timeout = timeout
        self._headers = dict(headers or {})
        redact({"headers": self._headers})
        self._is_local = is_loopback(urlsplit(self.url).hostname or "")
        self._may_use_proxy = not (self._is_local or is_in_a_no_proxy_range(urlsplit(self.url).hostname or ""))
        self._description: asyncio.Task[Description] | None = None
        self._waking: asyncio.Task[bool] | None = None

    async def wake(self, seconds: float) -> None:
        """A sleeping Space takes up to minutes to start. It is waited for once, however many episodes need it."""
        self._waking = self._waking or asyncio.create_task(self._poll(seconds))
        with waiting():
            if await asyncio.shield(self._waking):
                return
        raise UnreachableError(
            f"{self.name} did not wake in {seconds:g} s. See that the Space runs, or raise startup_timeout_s.",
            permanent=True,
        )

    async def _poll(self, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds), self.http() as http:
                while (await self.request(http, "GET", "/health"))[0] in _STILL_WAKING:
                    await asyncio.sleep(_WAKING_POLL_SECONDS)
        except TimeoutError:
            return False
        except (ConfigurationError, UnavailableError):
            pass  # It is not asleep. The episode's own request reports what is wrong.
        return True

    async def describe(self) -> Description:
        """Asked once, however many episodes want to know. A failure is not remembered."""
        task = self._description
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = self._description = asyncio.create_task(self._ask())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    async def _ask(self) -> Description:
        async with self.http() as http, deadline(self.timeout, f"Reaching {self.name}", "request_timeout_s"):
            status, body = await self.request(http, "GET", "/schema")
            if status == 200:
                # Its /reset and /step answer too, but each on a fresh environment, so they are never a fallback.
                schemas = await parse_json(body, f"{self.name}/schema")
                return Description(True, schemas.get("action") if isinstance(schemas, dict) else None)
            if status == 429 or status >= 500:
                raise UnavailableError(f"{self.name} answered HTTP {status}. A sleeping Space takes a while to wake.")
            if socket := await self.connect():
                await socket.close()
                return Description(True)
            status, _ = await self.request(http, "GET", "/health")
        if status != 200:
            raise ConfigurationError(
                f"{self.name} is not an OpenEnv server: it has no /schema, /ws or /health. Check the address. "
                "A private Space looks like this too, until default_headers has an Authorization header."
            )
        return Description(False)

    def http(self) -> aiohttp.ClientSession:
        unlimited = aiohttp.ClientTimeout()
        return aiohttp.ClientSession(headers=self._headers, timeout=unlimited, trust_env=self._may_use_proxy)

    async def request(self, http: aiohttp.ClientSession, method: str, path: str, body: Any = None) -> tuple[int, bytes]:
        try:
            async with http.request(method, self._address(path), json=body) as response:
                self._check_access(response.status in (401, 403), response.status)
                content = bytearray()
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > LARGEST_REPLY:
                        raise UnavailableError(f"{self.name} sent a reply of over {LARGEST_REPLY >> 20} MiB.")
                return response.status, bytes(content)
        except aiohttp.ClientConnectorError as error:
            raise self._unreachable(error) from None
        except aiohttp.ClientError as error:
            raise UnavailableError(scrub(f"{self.name} broke off {path}: {error}")) from None

    async def connect(self) -> ClientConnection | None:
        """A new socket, or None when the server has none to give."""
        try:
            return await connect(
                "ws" + self._address("/ws").removeprefix("http"),
                additional_headers=self._headers,
                proxy=self._may_use_proxy or None,
                compression=None if self._is_local else "deflate",
                max_size=LARGEST_REPLY,
                open_timeout=None,
                close_timeout=1,
                # A server that is busy with one session may answer no pings. Every request has a deadline instead.
                ping_timeout=None,
            )
        except InvalidStatus as error:
            status = error.response.status_code
            self._check_access(status == 401, status)
            if status in _NO_SUCH_SOCKET:
                return None
            raise UnavailableError(f"{self.name}/ws answered HTTP {status}.") from None
        except (OSError, WebSocketException) as error:
            raise self._unreachable(error) from None

    def _address(self, path: str) -> str:
        base, mark, query = self.url.partition("?")
        return f"{base}{path}{mark}{query}"

    def _check_access(self, refused: bool, status: int) -> None:
        if refused:
            raise ConfigurationError(f"{self.name} answered HTTP {status}. Give its credentials in default_headers.")

    def _unreachable(self, error: Exception) -> UnreachableError:
        return UnreachableError(scrub(f"Cannot reach the environment at {self.name}. Is it running? ({error})"))
