"""MCP servers as tools, through the official SDK, version 1 or 2. Each episode has connections of its own."""

import asyncio
import inspect
import sys
import tempfile
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from eval_protocol._optional import require
from eval_protocol._secrets import scrub
from eval_protocol.environments._tools._mcp_config import McpServer, read_servers
from eval_protocol.environments._tools._tool_calls import Tool, ToolOutput, spec_from_mcp
from eval_protocol.environments._workers import call_once, deadline
from eval_protocol.exceptions import ConfigurationError, EvalProtocolError, UnavailableError, UnreachableError

_CLOSE_SECONDS = 10
_SHORTEST_START_SECONDS = 60
_LOG_TAIL = 1000
# JSON-RPC's "invalid params": the server is well, and the call was wrong.
_INVALID_PARAMS = -32602
_METHOD_NOT_FOUND, _UNSUPPORTED_VERSION = -32601, -32022
# Version 2 of the SDK stops at 1 MiB, which is less than a screenshot.
_LARGEST_EVENT = 256 * 2**20


async def connect_servers(config_path: str, closing: AsyncExitStack, timeout: float | None) -> list[Tool]:
    servers = read_servers(config_path)
    # The import takes most of a second.
    sdk = await call_once(require, "mcp", purpose="An MCP server", install="mcp")
    connections = [_Connection(sdk, server) for server in servers]
    for connection in connections:
        closing.push_async_callback(connection.aclose)
    # A short limit on tool calls is not meant for the start of an interpreter.
    limit = timeout and max(timeout, _SHORTEST_START_SECONDS)
    async with deadline(limit, "Connecting to the MCP servers", "tool_timeout_s"):
        return [tool for connection in connections for tool in await connection.tools()]


def _code_of(error: BaseException | None) -> object:
    return getattr(getattr(error, "error", None), "code", None)


class _Connection:
    """The SDK cancels the task that opened a connection when it breaks, so a task of our own holds it open."""

    def __init__(self, sdk: Any, server: McpServer) -> None:
        self._sdk = sdk
        self._server = server
        self._name = f"The MCP server {server.name!r}"
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self._status: int | None = None
        self._session: Any = None
        self._ready = asyncio.Event()
        self._finished = asyncio.Event()
        self._holder = asyncio.create_task(self._hold())

    async def _hold(self) -> None:
        async with AsyncExitStack() as stack:
            read, write, *_ = await self._open_streams(stack)
            session = await stack.enter_async_context(self._sdk.ClientSession(read, write))
            await self._greet(session)
            self._session = session
            self._ready.set()
            await self._finished.wait()

    async def _greet(self, session: Any) -> None:
        """From protocol 2026-07-28 there is no `initialize`. It goes first, as `discover` is new to most servers."""
        try:
            await session.initialize()
        except Exception as error:
            code = _code_of(error)
            if code in (_METHOD_NOT_FOUND, _UNSUPPORTED_VERSION) and hasattr(session, "discover"):
                await session.discover()
            elif code == _UNSUPPORTED_VERSION:
                raise ConfigurationError(
                    f"{self._name} speaks a newer protocol than the installed SDK. Run `pip install 'mcp>=2'`."
                ) from None
            else:
                raise

    async def _open_streams(self, stack: AsyncExitStack) -> Any:
        server = self._server
        if server.url is None:
            parameters = self._sdk.StdioServerParameters(
                command=server.command, args=server.args, env=server.env, cwd=server.cwd
            )
            try:
                return await stack.enter_async_context(self._sdk.stdio_client(parameters, errlog=self._log))
            except (FileNotFoundError, PermissionError) as error:
                raise ConfigurationError(f"{self._name} cannot be started with {server.command!r}: {error}") from None
        transport = require("mcp.client.streamable_http", purpose="An MCP server", install="mcp")
        # Version 2 moved from httpx to httpx2. Calls have deadlines of ours, so the client needs none.
        httpx = getattr(transport, "httpx2", None) or sys.modules["httpx"]
        hooks = {"response": [self._note_status]}
        client = await call_once(
            httpx.AsyncClient, headers=server.headers, timeout=None, follow_redirects=True, event_hooks=hooks
        )
        await stack.enter_async_context(client)
        connect = transport.streamable_http_client
        limit = {name: _LARGEST_EVENT for name in inspect.signature(connect).parameters if name == "max_sse_event_size"}
        return await stack.enter_async_context(connect(server.url, http_client=client, **limit))

    async def _note_status(self, response: Any) -> None:
        if response.request.method == "POST":
            self._status = response.status_code

    async def tools(self) -> list[Tool]:
        await self._while_open(self._ready.wait())
        specs: list[dict[str, Any]] = []
        page = None
        while True:
            listing = await self._while_open(self._session.list_tools(params=page))
            specs += map(spec_from_mcp, listing["tools"])
            if not (cursor := listing.get("nextCursor")):
                return [Tool(spec, partial(self._call, spec["function"]["name"])) for spec in specs]
            page = self._sdk.types.PaginatedRequestParams(cursor=cursor)

    async def _call(self, name: str, arguments: dict[str, Any]) -> ToolOutput:
        return ToolOutput.from_mcp(await self._while_open(self._session.call_tool(name, arguments), is_call=True))

    async def _while_open(self, request: Awaitable[Any], *, is_call: bool = False) -> Any:
        """The reply, as JSON. A request on a connection that has broken would otherwise wait for ever."""
        asking = asyncio.ensure_future(request)
        try:
            await asyncio.wait([asking, self._holder], return_when=asyncio.FIRST_COMPLETED)
        finally:
            asking.cancel()
        ended = asking if asking.done() else self._holder
        error = ConnectionError("the connection closed") if ended.cancelled() else ended.exception()
        if error is None and ended is asking:
            reply = asking.result()
            return (
                reply.model_dump(mode="json", by_alias=True, exclude_none=True)
                if hasattr(reply, "model_dump")
                else reply
            )
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if is_call and _code_of(error) == _INVALID_PARAMS:
            return {"content": [{"type": "text", "text": str(error)}], "isError": True}
        raise self._failure(error)

    def _failure(self, error: BaseException | None) -> BaseException:
        if isinstance(error, EvalProtocolError):
            return error
        if self._status in (401, 403):
            return ConfigurationError(f'{self._name} answered HTTP {self._status}. Check its "authorization".')
        self._log.seek(0)
        text = scrub(f"{type(error).__name__}: {error}\n{self._log.read()[-_LOG_TAIL:]}".rstrip())
        if self._session is None:
            return UnreachableError(f"{self._name} did not come up. {text}")
        return UnavailableError(f"{self._name} failed. {text}")

    async def aclose(self) -> None:
        self._finished.set()
        if self._session is None:
            self._holder.cancel()
        try:
            await asyncio.wait([self._holder], timeout=_CLOSE_SECONDS)
        finally:
            self._holder.cancel()
            # How it ended has been reported, or no longer matters.
            self._holder.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._log.close()
