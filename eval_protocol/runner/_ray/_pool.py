"""The driver's workers: starting them, sharing out orders, and giving a lost one's orders to the others."""

import asyncio
import itertools
import warnings
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from eval_protocol._engine import cancel
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies import Meter
from eval_protocol.runner._ray._mail import (
    DRIVER,
    Channel,
    Charge,
    Kind,
    Letter,
    LostError,
    Notice,
    Order,
    Process,
    Recall,
    Reply,
    Share,
    Update,
)
from eval_protocol.runner._ray._shipment import Surroundings

_STRAGGLER_SECONDS = 3.0
_SECONDS_TO_RECALL = 5.0
_SECONDS_TO_CLOSE = 20.0
_MOST_FALSE_STARTS = 3


class Backend(Protocol):
    def start_hub(self) -> Process: ...

    def start_worker(self) -> Process: ...

    def shortage(self) -> str: ...


@dataclass(eq=False)
class _Request:
    order: Order
    alone: bool
    reply: asyncio.Future[Reply]


@dataclass(eq=False)
class _Seat:
    """A worker, from the moment it is asked for."""

    name: int
    process: Process
    placed: bool = False
    ready: bool = False
    refuses_calls: bool = False
    requests: dict[int, _Request] = field(default_factory=dict)
    load: Counter[str] = field(default_factory=Counter)


class Pool:
    """Use it from the rollout loop. Workers start with the first order, so a run with nothing left starts none."""

    def __init__(
        self, backend: Backend, size: int, patience: float, surroundings: Surroundings, work: bytes, meter: Meter
    ) -> None:
        self.size = size
        self.meter = meter
        self.started = self.lost = 0
        self.limits: dict[Kind, float] = {"rollout": float("inf"), "score": float("inf")}
        """How many orders of each kind a worker holds at once."""
        self.on_update: Callable[[Update], None] = lambda _: None
        self._backend = backend
        self._patience = patience
        self._cargo = surroundings, work
        self._numbers = itertools.count()
        self._seats: dict[int, _Seat] = {}
        self._queues: dict[str, deque[_Request]] = {"alone": deque(), "rollout": deque(), "score": deque()}
        self._watchers: dict[_Seat, asyncio.Task[None]] = {}
        self._mail: asyncio.Task[None] | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._error: BaseException | None = None
        self._false_starts = 0
        self._opened = self._closing = False

    async def ask(
        self, kind: Kind, member: int, row: bytes, *, alone: bool, recalled: Callable[[bytes], object]
    ) -> Reply:
        """Raises LostError if the worker dies first. With `alone`, the worker does nothing else meanwhile.

        When this is cancelled, `recalled` gets the row as far as the worker took it.
        """
        if self._error is not None:
            raise self._error
        self._mail = self._mail or asyncio.create_task(self._run())
        order = Order(next(self._numbers), kind, member, row)
        request = _Request(order, alone, asyncio.get_running_loop().create_future())
        self._queues["alone" if alone else kind].append(request)
        self._dispatch()
        try:
            return await asyncio.shield(request.reply)
        except asyncio.CancelledError:
            if reached := await self._recall(request):
                recalled(reached)
            raise

    async def _recall(self, request: _Request) -> bytes | None:
        number, reply = request.order.number, request.reply
        try:
            if seat := next((seat for seat in self._seats.values() if number in seat.requests), None):
                self._channel.send(seat.name, Recall(number))
                await asyncio.wait([reply], timeout=_SECONDS_TO_RECALL)
            # One that was refused a call may look finished, and nobody is left to abort it.
            is_sound = reply.done() and reply.exception() is None and reply.result().refusal is None
            return reply.result().row if is_sound else None
        finally:
            reply.cancel()

    async def close(self) -> None:
        """Workers get time to run their processor's cleanup."""
        self._closing, earlier_error = True, self._error
        self._watch_placement()
        if ready := [seat for seat in self._seats.values() if seat.placed]:
            for seat in ready:
                self._channel.send(seat.name, "stop")
            await asyncio.wait([self._watchers[seat] for seat in ready], timeout=_SECONDS_TO_CLOSE)
        await cancel([*self._watchers.values(), *filter(None, [self._mail])])
        if self._error is not None and earlier_error is None:
            raise self._error

    async def _run(self) -> None:
        try:
            while self._error is None and not self._closing:
                await self._run_hub()
        except Exception as error:  # noqa: BLE001 - it is raised in the run, as a full disk's must be
            self._fail(error)

    async def _run_hub(self) -> None:
        self._channel = Channel(self._backend.start_hub(), DRIVER)
        try:
            for _ in range(self.size):
                self._hire()
            await self._channel.run(self._receive)
        except LostError as error:
            self._count_false_start(error)
        finally:
            self._channel.hub.kill()
            for seat in list(self._seats.values()):
                self._dismiss(seat, LostError("The hub that connects the workers was lost."))

    def _hire(self) -> None:
        seat = _Seat(next(self._numbers), self._backend.start_worker())
        self._seats[seat.name] = seat
        self._watchers[seat] = asyncio.create_task(self._watch(seat))
        self._watch_placement()

    async def _watch(self, seat: _Seat) -> None:
        try:
            if problem := await seat.process.call("serve", self._channel.hub, seat.name, *self._cargo):
                self._fail(ConfigurationError(problem))
            ending = LostError("The worker lost its connection.")
        except LostError as error:
            ending = error
        finally:
            del self._watchers[seat]
        if seat.name in self._seats:
            if not seat.ready:
                self._count_false_start(ending)
            self._dismiss(seat, ending)
            if self._error is None and not self._closing:
                self._hire()

    def _dismiss(self, seat: _Seat, cause: LostError) -> None:
        del self._seats[seat.name]
        seat.process.kill()
        self.lost += seat.ready and not self._closing
        for request in seat.requests.values():
            if not request.reply.done():
                request.reply.set_exception(cause)

    def _count_false_start(self, cause: LostError) -> None:
        self._false_starts += 1
        if self._false_starts >= _MOST_FALSE_STARTS * self.size:
            self._fail(
                ConfigurationError(
                    "Ray workers keep dying before they are ready. Every node needs the same Python, Ray and "
                    f"Eval Protocol as this machine. Ray says: {cause}"
                )
            )

    def _watch_placement(self) -> None:
        """Ray waits for ever, and in silence, with an actor that fits nowhere."""
        waiting = not self._closing and not any(seat.placed for seat in self._seats.values())
        if waiting and self._deadline is None:
            self._deadline = asyncio.get_running_loop().call_later(self._patience, self._give_up)
        elif not waiting and self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None

    def _give_up(self) -> None:
        self._fail(
            ConfigurationError(
                f"Ray could not place a worker in {self._patience:g} s: {self._backend.shortage()}. Add or free "
                "resources, change --ep-ray-resources, or raise --ep-ray-timeout if nodes are still starting."
            )
        )

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        held = (seat.requests.values() for seat in self._seats.values())
        for request in itertools.chain(*self._queues.values(), *held):
            if not request.reply.done():
                request.reply.set_exception(self._error)

    def _receive(self, sender: int, letter: Letter) -> None:
        if (seat := self._seats.get(sender)) is None:
            return  # Its orders have gone to others.
        match letter:
            case Reply():
                request = seat.requests.pop(letter.number)
                seat.load.subtract([request.order.kind, *["alone"] * request.alone])
                if letter.refusal:
                    self.meter.close(letter.refusal)
                    self._spread_refusal()
                if not request.reply.done():
                    request.reply.set_result(letter)
                self._dispatch()
            case Charge():
                self.meter.charge(letter.dollars, letter.model)
                self._spread_refusal()
            case Update():
                self.on_update(letter)
            case Notice():
                warnings.warn(letter.text, stacklevel=1)
            case "placed":
                seat.placed = True
                self._watch_placement()
            case "ready":
                self._welcome(seat)

    def _spread_refusal(self) -> None:
        if refusal := self.meter.refusal():
            for seat in self._seats.values():
                if seat.ready and not seat.refuses_calls:
                    seat.refuses_calls = True
                    self._channel.send(seat.name, refusal)

    def _welcome(self, seat: _Seat) -> None:
        seat.ready, self._false_starts = True, 0
        allowance = self.meter.allowance
        rpm, tpm = (limit and limit / self.size for limit in (allowance.rpm, allowance.tpm))
        self._channel.send(seat.name, Share(allowance.max_cost, rpm, tpm))
        self._spread_refusal()
        self.started += 1
        if self._opened or all(other.ready for other in self._seats.values()):
            self._open()
        else:
            # Or the first to be ready would get every row.
            asyncio.get_running_loop().call_later(_STRAGGLER_SECONDS, self._open)

    def _open(self) -> None:
        self._opened = True
        self._dispatch()

    def _dispatch(self) -> None:
        if not self._opened or self._closing or self._error is not None:
            return
        seats = [seat for seat in self._seats.values() if seat.ready and not seat.load["alone"]]
        for _ in range(min(len(self._queues["alone"]), len(seats))):
            # One that is not idle yet will be, since it gets nothing new.
            seats.remove(seat := min(seats, key=lambda seat: len(seat.requests)))
            if not seat.requests:
                self._assign(self._queues["alone"].popleft(), seat)
        for kind, limit in self.limits.items():
            while self._queues[kind] and seats:
                seat = min(seats, key=lambda seat: (seat.load[kind], len(seat.requests)))
                if seat.load[kind] >= limit:
                    break
                self._assign(self._queues[kind].popleft(), seat)

    def _assign(self, request: _Request, seat: _Seat) -> None:
        if request.reply.cancelled():
            return
        seat.requests[request.order.number] = request
        seat.load.update([request.order.kind, *["alone"] * request.alone])
        self._channel.send(seat.name, request.order)
