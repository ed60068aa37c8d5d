"""The HTTP side. The episodes on one event loop share a port, and each has a path and a key of its own."""

import asyncio
import contextlib
import contextvars
import hashlib
import hmac
import json
import os
import secrets
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Any

from aiohttp import web

from eval_protocol._dialects import CHAT, DIALECTS, Dialect, encode_events
from eval_protocol._endpoint._endpoint import Endpoint
from eval_protocol._endpoint._session import Refusal, Session
from eval_protocol.exceptions import ConfigurationError, EvalProtocolError

LARGEST_REQUEST = 64 * 2**20
_BY_PATH = {f"v1{dialect.path}": dialect for dialect in DIALECTS.values()}
_BACKLOG = 1024


@dataclass(frozen=True)
class Listener:
    host: str = "127.0.0.1"
    port: int = 0
    public_url: str | None = None
    """How agents reach it, where that is not by its host and port."""


class Door:
    """The way in to one episode."""

    def __init__(self, session: Session, model: str) -> None:
        self.session = session
        self.name = secrets.token_hex(8)
        self.key = f"sk-ep-{secrets.token_hex(24)}"
        self.model = model
        self.origin = ""

    def endpoint(self, origin: str | None = None) -> Endpoint:
        """`origin`, such as http://127.0.0.1:8000, is for an agent that reaches it through a relay."""
        return Endpoint(anthropic_base_url=f"{origin or self.origin}/{self.name}", api_key=self.key, model=self.model)

    @contextlib.asynccontextmanager
    async def at_unix_socket(self, path: str | os.PathLike[str]) -> AsyncIterator[None]:
        """Also answer at a socket that leads to this episode alone."""
        server = _Server()
        server.doors[self.name] = self
        await server.start(_bound(socket.AF_UNIX, os.fspath(path)))
        try:
            yield
        finally:
            await server.close()
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)


class _Server:
    def __init__(self) -> None:
        self.doors: dict[str, Door] = {}

    async def start(self, bound: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._http = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._listening = await loop.create_server(self._http, sock=bound, backlog=_BACKLOG)

    async def close(self) -> None:
        self._listening.close()
        self._http.pre_shutdown()
        await self._http.shutdown(0.1)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        name, _, path = request.path.strip("/").partition("/")
        dialect = _BY_PATH.get(path)
        try:
            door = self._admit(name, request)
            if request.method == "GET" and path == "v1/models":
                return web.json_response({"object": "list", "data": [{"id": door.model, "object": "model"}]})
            if dialect is None or request.method != "POST":
                refusal = Refusal(404, f"There is no {request.method} /{path[:80]}. It serves {', '.join(_BY_PATH)}.")
                if request.method != "POST":
                    raise refusal  # Agents look for features that they can do without.
                door.session.refuse(refusal)
            return await _answer(door.session, dialect, request)
        except Refusal as refusal:
            body = (dialect or CHAT).write_error(refusal.status, str(refusal), refusal.code)
            return web.json_response(body, status=refusal.status, headers={"x-should-retry": "false"})

    def _admit(self, name: str, request: web.BaseRequest) -> Door:
        headers, door = request.headers, self.doors.get(name)
        given = (headers.get("authorization", "").rpartition(" ")[2], headers.get("x-api-key", ""))
        if door is None or not any(key.isascii() and hmac.compare_digest(key, door.key) for key in given):
            raise Refusal(401, "The key is not this episode's, or the episode has ended.", "invalid_api_key")
        return door


async def _answer(session: Session, dialect: Dialect, request: web.BaseRequest) -> web.StreamResponse:
    raw = await _read(session, request)
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        session.refuse(Refusal(400, "The request is not a JSON object."))
    try:
        asked = dialect.read_request(body)
    except EvalProtocolError as error:
        session.refuse(Refusal(400, str(error)), is_our_lack=True)
    # OpenAI's and Anthropic's clients number their tries.
    is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"
    digest = hashlib.sha256(raw).digest()
    try:
        pending, turn = await session.answer(asked, digest, int(bool(body.get("instructions"))), is_retry=is_retry)
        if asked.stream:
            events = dialect.write_events(turn, asked)
            first: Any = events[0][1]
            reply = first.get("response") or first.get("message") or first
            response = web.Response(body=encode_events(events), content_type="text/event-stream")
        else:
            response = web.json_response(reply := dialect.write_reply(turn, asked))
    except Refusal:
        raise
    except Exception as error:  # noqa: BLE001 - the episode raises it, since the agent might swallow an HTTP 500
        session.end(error)
        raise Refusal(400, "The episode has ended.") from None
    if request.transport is not None and not request.transport.is_closing():
        session.deliver(pending, turn, reply.get("id"))
    return response


async def _read(session: Session, request: web.BaseRequest) -> bytearray:
    raw = bytearray()
    while max(len(raw), request.content_length or 0) <= LARGEST_REQUEST:
        if not (chunk := await request.content.readany()):
            return raw
        raw += chunk
    return session.refuse(Refusal(413, f"The request is over {LARGEST_REQUEST // 2**20} MB."))


def _bound(family: socket.AddressFamily, address: Any) -> socket.socket:
    try:
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise ConfigurationError(f"The agents' endpoint cannot listen at {address}: {error}") from None


@dataclass
class _Shared:
    server: _Server
    origin: str
    started: "asyncio.Task[None]"


_shared: dict[tuple[asyncio.AbstractEventLoop, Listener], _Shared] = {}


@contextlib.asynccontextmanager
async def open_door(session: Session, model: str, listener: Listener) -> AsyncIterator[Door]:
    key = asyncio.get_running_loop(), replace(listener, public_url=None)
    if key not in _shared:
        is_v6 = ":" in listener.host
        bound = _bound(socket.AF_INET6 if is_v6 else socket.AF_INET, (listener.host, listener.port))
        origin = f"http://{f'[{listener.host}]' if is_v6 else listener.host}:{bound.getsockname()[1]}"
        server = _Server()
        # With this episode's context, every later request would be taken for one of its own.
        _shared[key] = _Shared(server, origin, asyncio.create_task(server.start(bound), context=contextvars.Context()))
    shared, door = _shared[key], Door(session, model)
    door.origin = (listener.public_url or shared.origin).rstrip("/")
    shared.server.doors[door.name] = door
    try:
        await asyncio.shield(shared.started)
        yield door
    finally:
        del shared.server.doors[door.name]


async def close_idle_servers() -> None:
    """On this loop. One that another eval is using stays."""
    loop = asyncio.get_running_loop()
    for shared in [_shared.pop(key) for key in list(_shared) if key[0] is loop and not _shared[key].server.doors]:
        await shared.started
        await shared.server.close()
