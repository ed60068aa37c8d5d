"""How the driver and its workers talk.

Scorers need a worker's main thread, which Ray gives only to an actor that serves one call at a time. So a worker is one
long call, and it exchanges letters with the driver through a hub, in batches, from its rollout loop.
"""

import asyncio
import pickle
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar

from eval_protocol._engine import all_or_none
from eval_protocol.policies import Refusal

_T = TypeVar("_T")

DRIVER = -1
Kind = Literal["rollout", "score"]


@dataclass(frozen=True)
class Order:
    """To a worker. Rows travel as bytes, so that one that cannot be read fails alone."""

    number: int
    kind: Kind
    member: int
    row: bytes


@dataclass(frozen=True)
class Failure:
    """An exception, as much of it as the driver needs. Many cannot be pickled."""

    type_name: str
    message: str
    retryable: bool = False
    retry_after: float | None = None


@dataclass(frozen=True)
class Reply:
    number: int
    row: bytes | None
    failure: Failure | None = None
    refusal: Refusal | None = None
    """The budget has held this row back."""


@dataclass(frozen=True)
class Recall:
    """To a worker: give up this order, and reply with its row as far as it got."""

    number: int


@dataclass(frozen=True)
class Share:
    """To a worker, before its first order: its part of the pace, and the budget, which it could spend alone."""

    max_cost: float | None
    rpm: float | None
    tpm: float | None


@dataclass(frozen=True)
class Charge:
    """A call that a worker has paid for. The driver keeps the sum, and sends a Refusal when it is too much."""

    dollars: float | None
    model: str | None


@dataclass(frozen=True)
class Update:
    """A row that the processor logged or, with `first_new_message`, its new messages, its usage and its new calls."""

    rollout_id: str | None
    data: bytes
    first_new_message: int | None = None


@dataclass(frozen=True)
class Notice:
    """A warning that was raised on a worker."""

    text: str


Letter = Order | Recall | Share | Refusal | Reply | Update | Charge | Notice | Literal["placed", "ready", "stop"]


class LostError(Exception):
    """A process on the cluster has died, or cannot be reached."""


class Process(Protocol):
    async def call(self, method: str, *arguments: Any) -> Any: ...

    def kill(self) -> None: ...


class _Box(Generic[_T]):
    def __init__(self) -> None:
        self._items: list[_T] = []
        self._filled = asyncio.Event()

    def add(self, item: _T) -> None:
        self._items.append(item)
        self._filled.set()

    async def empty(self) -> list[_T]:
        await self._filled.wait()
        self._filled.clear()
        items, self._items = self._items, []
        return items


class Hub:
    def __init__(self) -> None:
        self._boxes: defaultdict[int, _Box[tuple[int, bytes]]] = defaultdict(_Box)

    async def put(self, sender: int, parcels: dict[int, bytes]) -> None:
        for receiver, parcel in parcels.items():
            self._boxes[receiver].add((sender, parcel))

    async def take(self, receiver: int) -> list[tuple[int, bytes]]:
        return await self._boxes[receiver].empty()


class Channel:
    """One party's end. Its letters arrive in the order in which they were sent. Use it from one loop."""

    def __init__(self, hub: Process, name: int) -> None:
        self.hub = hub
        self._name = name
        self._outbox: _Box[tuple[int, Letter]] = _Box()

    def send(self, receiver: int, letter: Letter) -> None:
        self._outbox.add((receiver, letter))

    async def run(self, receive: Callable[[int, Letter], None]) -> None:
        """Until it is cancelled, or the hub is lost."""
        await all_or_none([self._keep_sending(), self._keep_receiving(receive)])

    async def _keep_sending(self) -> None:
        while True:
            batches = defaultdict(list)
            for receiver, letter in await self._outbox.empty():
                batches[receiver].append(letter)
            await self.hub.call("put", self._name, {name: pickle.dumps(batch) for name, batch in batches.items()})

    async def _keep_receiving(self, receive: Callable[[int, Letter], None]) -> None:
        while True:
            for sender, parcel in await self.hub.call("take", self._name):
                for letter in pickle.loads(parcel):
                    receive(sender, letter)
