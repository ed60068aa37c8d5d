"""Where an episode's turns are sampled, and how the turns of many episodes become one batch."""

import asyncio
import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from eval_protocol._clock import waiting
from eval_protocol._engine import Caller
from eval_protocol.policies import Sampled, SampleRequest

_LEAST_PATIENCE = 0.5


@dataclass(frozen=True)
class TurnRequest(SampleRequest):
    image_urls: Sequence[str] = ()
    """The images behind `image_inputs`, for an engine that processes them itself."""


class Generation(ABC):
    """Episodes go by their place in the batch. All but `ready` and `close` is called on the engine's loop."""

    context_length: int
    end_ids: list[int]

    @abstractmethod
    async def sample(self, episode: int, request: TurnRequest) -> Sampled: ...

    @contextlib.contextmanager
    def ready(self) -> Iterator[None]:
        """Held around the collection of a batch: inside, samples come from the trainer's present weights."""
        yield

    def expect(self, episode: int) -> None:  # noqa: B027
        """An episode has started."""

    def leave(self, episode: int) -> None:  # noqa: B027
        """An episode has ended."""

    async def serve(self, caller: Caller, episodes: int) -> None:  # noqa: B027
        """Runs beside that many episodes, until there is nothing left to sample."""

    def close(self) -> None:  # noqa: B027
        """Training has ended."""


class BatchedGeneration(Generation):
    """Samples on the trainer's thread, a round of turns at a time, while other episodes' environments keep stepping.

    A round waits for the episodes of the round before, but no longer than a round takes. One that is later, or that
    is queueing for an environment, is not waited for again, and joins whichever round is next.
    """

    def __init__(self) -> None:
        self._pending: dict[int, tuple[TurnRequest, asyncio.Future[Sampled]]] = {}
        self._awaited: set[int] = set()
        self._left = 0
        self._has_sampled = False
        self._changed = asyncio.Event()
        self._patience = _LEAST_PATIENCE

    @abstractmethod
    def generate(self, requests: list[TurnRequest]) -> Sequence[Sampled | Exception] | None:
        """Called without requests once this process is done, until it returns None because every process is."""

    async def sample(self, episode: int, request: TurnRequest) -> Sampled:
        result: asyncio.Future[Sampled] = asyncio.get_running_loop().create_future()
        self._pending[episode] = request, result
        self._heard_from(episode)
        with waiting():  # How long a round takes depends on the other episodes in it.
            return await result

    def expect(self, episode: int) -> None:
        if not self._has_sampled:
            self._awaited.add(episode)

    def leave(self, episode: int) -> None:
        self._left += 1
        self._heard_from(episode)

    def _heard_from(self, episode: int) -> None:
        self._awaited.discard(episode)
        self._changed.set()

    async def serve(self, caller: Caller, episodes: int) -> None:
        self._left, self._has_sampled = 0, False
        # Off the main thread, each batch may be on a new event loop.
        self._pending, self._awaited, self._changed = {}, set(), asyncio.Event()
        while True:
            await self._until(lambda: bool(self._pending) or self._left == episodes)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._patience):
                    await self._until(lambda: not self._awaited)
            if not await self._round(caller):
                return

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def _round(self, caller: Caller) -> bool:
        turns = [self._pending[episode] for episode in sorted(self._pending)]
        self._awaited, self._pending, self._has_sampled = set(self._pending), {}, True
        started = time.monotonic()
        results = await caller.call(partial(self.generate, [request for request, _ in turns]))
        self._patience = max(_LEAST_PATIENCE, time.monotonic() - started)
        for (_, future), sampled in zip(turns, results or (), strict=True):
            if future.done():
                continue
            if isinstance(sampled, Exception):
                future.set_exception(sampled)
            else:
                future.set_result(sampled)
        return results is not None
