"""OpenEnv's two wire protocols, spoken directly, so that a URL needs no OpenEnv install."""

import asyncio
import json
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from eval_protocol.environments._observations import plain, readable
from eval_protocol.environments._openenv._capacity import Seats, ServerFullError, seats_at
from eval_protocol.environments._openenv._server import Server, parse_json
from eval_protocol.environments._session import (
    NO_REASON_GIVEN,
    STILL_STEPPING,
    FailedStepError,
    RefusedActionError,
    Result,
    Session,
    describe_faults,
)
from eval_protocol.environments._workers import call_once, deadline
from eval_protocol.exceptions import ConfigurationError, UnavailableError

_CLOSE_SECONDS = 2.0
_TOOL_CALLS = {"properties": {"type": {"const": "call_tool"}, "tool_name": {"type": "string"}}}
_lists_tools: weakref.WeakKeyDictionary[Server, bool] = weakref.WeakKeyDictionary()
_encode = json.JSONEncoder(default=plain).encode


async def open_session(server: Server) -> Session:
    description = await server.describe()
    session = _SocketSession(server) if description.has_sockets else _HttpSession(server)
    session.action_schema = description.action_schema
    return session


def _result(reply: Any, sender: str) -> Result:
    if not isinstance(reply, dict) or "observation" not in reply:
        raise UnavailableError(f"{sender} sent no observation: {reply!r:.200}")
    return Result.of(reply["observation"], reply.get("reward"), reply.get("done"))


class _WireSession(Session):
    _server: Server

    async def look_at_world(self, look: Callable[[Any], Any]) -> Any:
        async with deadline(self._server.timeout, "It", "request_timeout_s"):
            return await call_once(look, _Remote(self))


class _Remote:
    """A server's environment, as `final_state` gets it. A step taken here is no part of the episode."""

    def __init__(self, session: _WireSession) -> None:
        self._session = session

    async def state(self) -> Any:
        return readable(await self._session.state())

    async def step(self, action: dict[str, Any]) -> Any:
        return readable((await self._session.step(action)).observation)


class _SocketSession(_WireSession):
    """One socket is one environment. Replies carry no ids, so a socket that missed one is never read again."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._socket: ClientConnection | None = None
        self._seats: Seats | None = None
        self._awaiting_reply = False

    async def reset(self, arguments: dict[str, Any]) -> Result:
        seats = seats_at(self._server.name)
        result = await seats.enter(partial(self._begin, arguments))
        self._seats = seats
        return result

    async def _begin(self, arguments: dict[str, Any]) -> Result:
        await self._hang_up()
        async with deadline(self._server.timeout, f"Connecting to {self._server.name}", "request_timeout_s"):
            self._socket = await self._server.connect()
        if self._socket is None:
            raise ConfigurationError(
                f"{self._server.name} refuses a WebSocket on /ws, which is the only way to play an episode on it. "
                "Let the proxy in front of it pass WebSockets, and check default_headers."
            )
        return _result(await self._exchange("reset", arguments), self._server.name)

    async def step(self, action: Any) -> Result:
        return _result(await self._exchange("step", action), self._server.name)

    async def state(self) -> Any:
        return await self._exchange("state", None)

    async def _exchange(self, kind: str, data: Any) -> Any:
        assert self._socket is not None
        if self._awaiting_reply and kind != "reset":
            raise UnavailableError(STILL_STEPPING)
        name = self._server.name
        self._awaiting_reply = True
        try:
            async with deadline(self._server.timeout, f"A {kind} of {name}", "request_timeout_s"):
                # A full server says so unasked and hangs up, and what it said can still be read.
                with suppress(ConnectionClosed):
                    await self._socket.send(
                        _encode({"type": kind} if kind == "state" else {"type": kind, "data": data})
                    )
                text = await self._socket.recv()
        except ConnectionClosed as error:
            raise UnavailableError(f"{name} closed the session during a {kind}: {error}") from None
        self._awaiting_reply = False
        match await parse_json(text, name):
            case {"type": "error", "data": dict(details)}:
                raise self._error(kind, data, details)
            case {"type": "observation" | "state", "data": reply} | reply:
                return reply

    def _error(self, kind: str, sent: Any, error: dict[str, Any]) -> Exception:
        code = error.get("code")
        if code == "CAPACITY_REACHED" and kind == "reset":
            return ServerFullError(error.get("max_sessions"))
        faults = error.get("errors") or []
        detail = describe_faults(faults) or str(error.get("message"))
        if code == "VALIDATION_ERROR" and kind == "step" and self._blames_action(faults, sent):
            return RefusedActionError(detail)
        failure = f"The {kind} failed in {self._server.name}: {detail} ({code})"
        return (
            FailedStepError(failure, detail)
            if (code, kind) == ("EXECUTION_ERROR", "step")
            else UnavailableError(failure)
        )

    def _blames_action(self, faults: list[dict[str, Any]], action: Any) -> bool:
        """An environment that builds a bad observation gets the same code, and that is not the model's doing."""
        if self.action_schema is None or not isinstance(action, dict):
            return True
        fields = {*action, *self.action_schema.get("properties", ())}
        return all(fault["loc"][0] in fields for fault in faults if fault.get("loc"))

    async def aclose(self) -> None:
        try:
            await self._hang_up()
        finally:
            if self._seats is not None:
                self._seats.leave()
                self._seats = None

    async def _hang_up(self) -> None:
        socket, self._socket = self._socket, None
        if socket is None:
            return
        try:
            if not self._awaiting_reply:
                # The server closes its end once the session is gone, so the next episode finds the place free.
                with suppress(ConnectionClosed, TimeoutError):
                    async with asyncio.timeout(_CLOSE_SECONDS):
                        await socket.send('{"type": "close"}')
                        await socket.wait_closed()
            await socket.close()
        finally:
            socket.transport.abort()


class _HttpSession(_WireSession):
    """Every client of this generation shares one environment, so episodes take turns."""

    drops_seed = True

    def __init__(self, server: Server) -> None:
        self._server = server
        self._http = server.http()
        self._seats: Seats | None = None
        self._episode_id: Any = None

    async def reset(self, arguments: dict[str, Any]) -> Result:
        seats = seats_at(self._server.name)
        seats.limit = 1
        result = await seats.enter(partial(self._post, "/reset", arguments))
        self._seats = seats
        return await self._begun(result)

    async def _begun(self, opening: Result) -> Result:
        self._episode_id = (await self._any_state() or {}).get("episode_id")
        return opening

    async def look_for_tools(self, arguments: dict[str, Any], opening: Result) -> Result:
        """Asked once of each server. One without tools cannot build an action from the question, and takes no step."""
        if self._server not in _lists_tools:
            try:
                listing = (await self.list_tools()).observation
            except (RefusedActionError, FailedStepError):
                _lists_tools[self._server] = False
            else:
                _lists_tools[self._server] = isinstance(listing, dict) and bool(listing.get("tools"))
                if not _lists_tools[self._server]:  # It took the question for a move.
                    opening = await self._begun(await self._post("/reset", arguments))
        if _lists_tools[self._server]:
            self.action_schema = _TOOL_CALLS
        return opening

    async def step(self, action: Any) -> Result:
        if self._episode_id is not None:
            await self.state()
        timeout = self._server.timeout
        return await self._post(
            "/step", {"action": json.loads(_encode(action)), "timeout_s": timeout and max(1, int(timeout))}
        )

    async def state(self) -> Any:
        if (state := await self._any_state()) is None:
            raise UnavailableError(f"{self._server.name}/state gave no state.")
        if state.get("episode_id") != self._episode_id:
            raise UnavailableError(
                f"Another process reset {self._server.name} in the middle of this episode. All its clients share one "
                "environment, so give each process a server of its own."
            )
        return state

    async def _any_state(self) -> dict[str, Any] | None:
        status, body = await self._request("GET", "/state")
        state = await parse_json(body, self._server.name) if status == 200 else None
        return state if isinstance(state, dict) else None

    async def _post(self, path: str, payload: dict[str, Any]) -> Result:
        status, body = await self._request("POST", path, payload)
        name, text = self._server.name, body[:300].decode(errors="replace")
        if status == 200:
            return _result(await parse_json(body, name), name)
        if "action" not in payload:
            raise UnavailableError(f"{name}{path} answered HTTP {status}: {text}")
        if status == 422:
            raise RefusedActionError(text)
        failure = (
            f"{name}{path} answered HTTP {status}: {text}. This server publishes no schema, and also answers so when "
            f"an action has the wrong fields. The action was {payload['action']!r:.200}; action_parser can change that."
        )
        if status not in (400, 500):
            raise UnavailableError(failure)
        # uvicorn hangs up after an error without saying so, and the next step would be lost on that connection.
        await self._http.close()
        self._http = self._server.http()
        raise FailedStepError(failure, text if status == 400 else NO_REASON_GIVEN)

    async def _request(self, method: str, path: str, payload: Any = None) -> tuple[int, bytes]:
        async with deadline(self._server.timeout, f"{self._server.name}{path}", "request_timeout_s"):
            return await self._server.request(self._http, method, path, payload)

    async def aclose(self) -> None:
        if self._seats is not None:
            self._seats.leave()
            self._seats = None
        await self._http.close()
