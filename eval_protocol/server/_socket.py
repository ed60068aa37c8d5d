"""`/ws`. A plain client is sent rows; the page is told which of the things that it shows have changed."""

import asyncio
import json
from collections.abc import Coroutine
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field, ValidationError

from eval_protocol.dataset_logger.queries import Reader, changed_keys, has_changed, last_change, newest_keys, read_rows
from eval_protocol.exceptions import EvalProtocolError
from eval_protocol.server._feed import log

_ROWS_PER_READ = 200
_CHARACTERS_PER_READ = 1_000_000
_CHARACTERS_AT_FIRST = 8_000_000
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 4
_SECONDS_BETWEEN_NOTICES = 0.05
_INVALID_MESSAGE, _INTERNAL_ERROR, _RESTART = 1007, 1011, 1012


class _StoreReplacedError(Exception):
    """The store's numbering went backwards, so the client has to start again."""


class _Subscription(BaseModel):
    type: Literal["subscribe"] = "subscribe"
    topics: list[Annotated[str, Field(pattern=r"^(runs|rows|run:.*|row:.*)$")]] = Field(max_length=500)
    cursor: int = Field(ge=0, lt=2**63)


class Client:
    def __init__(self, socket: WebSocket, reader: Reader, changed: asyncio.Event) -> None:
        self._socket = socket
        self._reader = reader
        self._changed = changed
        self._name = f"Client {socket.client.port}" if socket.client else "A client"
        self._subscription: _Subscription | None = None

    async def send_rows(self, cursor: int | None, init_limit: int) -> None:
        await self._converse(self._stream_rows(cursor, init_limit), self._ignore_input())

    async def send_notices(self) -> None:
        await self._converse(self._stream_notices(), self._take_subscriptions(), self._show_life())

    async def _converse(self, *halves: Coroutine[Any, Any, None]) -> None:
        await self._socket.accept()
        tasks = [asyncio.create_task(half) for half in halves]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        log.debug("%s left", self._name)
        # Sending to a socket that has just closed raises either of these.
        with suppress(WebSocketDisconnect, RuntimeError):
            try:
                await asyncio.gather(*done)
            except _StoreReplacedError:
                await self._socket.close(_RESTART, "The store was replaced.")
            except ValidationError:
                await self._socket.close(_INVALID_MESSAGE, 'Send {"type": "subscribe", "topics": [...], "cursor": N}.')
            except EvalProtocolError as error:
                log.warning("%s was disconnected. %s", self._name, error)
                await self._socket.close(_INTERNAL_ERROR, "The store cannot be read. See the server's output.")

    async def _ignore_input(self) -> None:
        while (await self._socket.receive())["type"] != "websocket.disconnect":
            pass

    async def _stream_rows(self, cursor: int | None, init_limit: int) -> None:
        if cursor is None or cursor > await asyncio.to_thread(self._now):
            cursor = await self._initialize(init_limit)
        else:
            log.debug("%s catches up from change %d", self._name, cursor)
        while await self._changed.wait():
            self._changed.clear()
            while (batch := await asyncio.to_thread(self._rows_after, cursor))[1]:
                cursor, messages = batch
                for message in messages:
                    await self._socket.send_text(message)
                log.debug("%s was sent %d rows, up to change %d", self._name, len(messages), cursor)

    async def _initialize(self, limit: int) -> int:
        def read() -> tuple[int, str]:
            with self._reader.read() as db:
                logs, size, now = [], 0, last_change(db)
                keys = newest_keys(db, limit + 1)
                for key in keys[:limit]:
                    text = read_rows(db, [key])[0].to_json()
                    if (size := size + len(text)) > _CHARACTERS_AT_FIRST:
                        break
                    logs.append(text)
            log.debug("%s starts with the newest %d rows (limit %d), at change %d", self._name, len(logs), limit, now)
            more = json.dumps(len(logs) < len(keys))
            return now, f'{{"type":"initialize_logs","cursor":{now},"more":{more},"logs":[{",".join(logs)}]}}'

        cursor, message = await asyncio.to_thread(read)
        await self._socket.send_text(message)
        return cursor

    def _now(self) -> int:
        with self._reader.read() as db:
            return last_change(db)

    def _rows_after(self, cursor: int) -> tuple[int, list[str]]:
        messages, size = [], 0
        with self._reader.read() as db:
            if last_change(db) < cursor:
                raise _StoreReplacedError
            for key, change in changed_keys(db, cursor, _ROWS_PER_READ):
                messages.append(f'{{"type":"log","cursor":{change},"row":{read_rows(db, [key])[0].to_json()}}}')
                cursor, size = change, size + len(messages[-1])
                if size > _CHARACTERS_PER_READ:
                    break
        return cursor, messages

    async def _show_life(self) -> None:
        """A page cannot see pings, and a frozen server's socket stays open."""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SIGNS_OF_LIFE)
            await self._socket.send_text(json.dumps({"type": "alive"}))

    async def _take_subscriptions(self) -> None:
        while (message := await self._socket.receive())["type"] != "websocket.disconnect":
            subscription = _Subscription.model_validate_json(message.get("text") or message.get("bytes") or "")
            if self._subscription:  # The one before has not been acted on yet.
                subscription.cursor = min(subscription.cursor, self._subscription.cursor)
            self._subscription = subscription
            log.debug("%s subscribes to %r", self._name, subscription.topics)
            self._changed.set()

    async def _stream_notices(self) -> None:
        topics: list[str] = []
        cursor = await asyncio.to_thread(self._now)
        await self._socket.send_text(json.dumps({"type": "ready", "cursor": cursor}))
        while await self._changed.wait():
            self._changed.clear()
            if subscription := self._subscription:
                topics, cursor, self._subscription = subscription.topics, min(cursor, subscription.cursor), None
            now, changed = await asyncio.to_thread(self._changed_topics, topics, cursor)
            if now != cursor:
                cursor = now
                await self._socket.send_text(json.dumps({"type": "changed", "cursor": now, "topics": changed}))
                log.debug("%s was told that %r changed, up to change %d", self._name, changed, now)
                await asyncio.sleep(_SECONDS_BETWEEN_NOTICES)

    def _changed_topics(self, topics: list[str], cursor: int) -> tuple[int, list[str]]:
        with self._reader.read() as db:
            if (now := last_change(db)) < cursor:
                raise _StoreReplacedError
            return now, [topic for topic in topics if has_changed(db, topic, cursor)]
