"""Noticing that any process has written to the store.

Nothing is queued here. Each client keeps a cursor and reads the store at its own pace, so a slow one costs no memory
and delays no other.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from eval_protocol.exceptions import StoreError

log = logging.getLogger("eval_protocol.server")

_POLL_SECONDS = 0.04
_POLLS_PER_WAIT = 10
_SWEEP_SECONDS = 2.0


class Feed:
    def __init__(self, db_path: Path) -> None:
        # Its own connections, so that no request makes it wait.
        self._polled = SqliteEvaluationRowStore(db_path)
        self._swept = SqliteEvaluationRowStore(db_path)
        self._clients: set[asyncio.Event] = set()
        self._has_clients = asyncio.Event()
        self._warned: set[str] = set()

    @property
    def clients(self) -> int:
        return len(self._clients)

    @contextmanager
    def client(self) -> Iterator[asyncio.Event]:
        """An event that is set whenever the store may have changed."""
        changed = asyncio.Event()
        changed.set()
        self._clients.add(changed)
        self._has_clients.set()
        try:
            yield changed
        finally:
            self._clients.remove(changed)
            if not self._clients:
                self._has_clients.clear()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._mark_aborted()
        tasks = [asyncio.create_task(self._poll()), asyncio.create_task(self._sweep())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._polled.close()
            self._swept.close()

    async def _poll(self) -> None:
        seen = None
        while await self._has_clients.wait():
            with self._surviving("Changes cannot be followed"):
                if (now := await asyncio.to_thread(self._wait_for_change, seen)) != seen:
                    log.debug("The store is at change %d; waking %d clients", now, self.clients)
                    seen = now
                    for changed in self._clients:
                        changed.set()

    def _wait_for_change(self, seen: int | None) -> int:
        """Hopping between threads costs more than asking the store, so one hop asks several times."""
        for _ in range(_POLLS_PER_WAIT):
            time.sleep(_POLL_SECONDS)
            if (now := self._polled.last_change()) != seen:
                break
        return now

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            await self._mark_aborted()

    async def _mark_aborted(self) -> None:
        with self._surviving("Rows of dead runs cannot be marked as aborted"):
            if count := await asyncio.to_thread(self._swept.mark_aborted):
                log.debug("Marked %d rows and runs of dead processes as aborted", count)

    @contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        """A store that is read-only, or locked for a while, can still be looked at."""
        try:
            yield
        except StoreError as error:
            if what not in self._warned:
                self._warned.add(what)
                log.warning("%s. %s", what, error)
