"""A worker: single attempts at rollouts on its background loop, and the scorer on its main thread."""

import asyncio
import pickle
import socket
import warnings
from contextlib import AsyncExitStack
from typing import Any

from eval_protocol import exceptions
from eval_protocol._engine import (
    PYTEST_OUTCOMES,
    Caller,
    Rollout,
    Scorer,
    attempt,
    being_cancelled,
    cancel,
    describe,
    on_rollout_loop,
    rollout_loop,
    run_blocking,
)
from eval_protocol._secrets import redact, scrub
from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.exceptions import ConfigurationError, EvalProtocolError
from eval_protocol.models import EvaluationRow
from eval_protocol.rollouts import ExceptionHandlerConfig, deserves_retry
from eval_protocol.runner._case_run import processor_config, set_up
from eval_protocol.runner._ray._mail import (
    DRIVER,
    Channel,
    Failure,
    Letter,
    LostError,
    Notice,
    Order,
    Process,
    Reply,
    Update,
)
from eval_protocol.runner._ray._shipment import Surroundings, Work, dumps

# What the driver's breaker and pipeline tell apart.
_KNOWN_ERRORS = {*exceptions.__all__, "ConnectionRefusedError", *PYTEST_OUTCOMES}


class Worker:
    def serve(self, hub: Process, name: int, surroundings: Surroundings, work: bytes) -> str | None:
        """Follow orders until told to stop. What is returned is why this worker, like any other, cannot."""
        surroundings.adopt()
        session = Session(hub, name)
        warnings.showwarning = lambda message, *_, **__: session.send(Notice(scrub(str(message))))
        return session.serve(surroundings, work)


class Session(DatasetLogger):
    """It is also its processor's logger, which passes rows on to the driver."""

    def __init__(self, hub: Process, name: int) -> None:
        self._channel = Channel(hub, name)
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopped = asyncio.Event()
        self._unchanged: set[int] = set()
        self._has_rolled_out = False

    def serve(self, surroundings: Surroundings, work: bytes) -> str | None:
        try:
            run_blocking(self._serve(surroundings, work))
        except LostError:
            pass
        except Exception as error:  # noqa: BLE001 - Ray would log the traceback, keys included
            advice = ""
            if isinstance(error, ImportError | FileNotFoundError):
                advice = ". Install it on every node, or send your folder with Ray's working_dir"
            return f"A Ray worker on {socket.gethostname()} cannot run this eval: {describe(error)}{advice}."
        return None

    async def _serve(self, surroundings: Surroundings, packed: bytes) -> None:
        self._mail = asyncio.run_coroutine_threadsafe(self._channel.run(self._receive), rollout_loop())
        self._mail.add_done_callback(lambda _: rollout_loop().call_soon_threadsafe(self._stopped.set))
        self.send("placed")
        async with AsyncExitStack() as cleanups:
            cleanups.callback(self._mail.cancel)
            self._load(pickle.loads(packed))
            surroundings.check_modules()
            set_up(self._evaluation.rollout_processor, cleanups)
            self.send("ready")
            await on_rollout_loop(self._until_stopped())

    def _load(self, work: Work) -> None:
        evaluation = self._evaluation = work.evaluation
        self._scorer, self._caller = Scorer(evaluation, work.arguments), Caller()
        semaphore = asyncio.Semaphore(evaluation.max_concurrent_rollouts)
        self._configs = [processor_config(evaluation, params, semaphore) for params in work.members]
        for config in self._configs:
            config.logger = self
        # Called for its effect: keys among the values are remembered.
        redact({"given": [*work.members, work.arguments, evaluation.rollout_processor_kwargs]})

    async def _until_stopped(self) -> None:
        await self._stopped.wait()
        await cancel(list(self._tasks))

    def send(self, letter: Letter) -> None:
        """From any thread."""
        rollout_loop().call_soon_threadsafe(self._channel.send, DRIVER, letter)

    def _receive(self, sender: int, letter: Letter) -> None:
        if isinstance(letter, Order):
            task = asyncio.create_task(self._obey(letter))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        else:
            self._stopped.set()

    async def _obey(self, order: Order) -> None:
        try:
            row = pickle.loads(order.row)
            if order.kind == "rollout":
                row, failure = await self._roll_out(row, order.member)
            else:
                (row,), failure = await self._scorer.score([row], self._caller), None
            self.send(Reply(order.number, dumps(row), failure))
        except BaseException as error:
            if being_cancelled():
                raise
            # Only what stops a run comes this far.
            stops = _failure(error) if type(error).__name__ in PYTEST_OUTCOMES else None
            self.send(Reply(order.number, None, stops or Failure("ConfigurationError", describe(error))))

    async def _roll_out(self, row: EvaluationRow, member: int) -> tuple[EvaluationRow, Failure | None]:
        config = self._configs[member]
        rollout = Rollout(row, lambda: row)
        # A processor that overrides __call__ is told to start its server on a first attempt, so once on each worker.
        rollout.attempts, self._has_rolled_out = int(self._has_rolled_out), True
        self._unchanged.add(id(row))
        try:
            await attempt(rollout, self._evaluation.rollout_processor, config)
        except (Exception, asyncio.CancelledError) as error:
            if being_cancelled():
                raise
            rollout.fail(error)
            return rollout.row, _failure(error, config.exception_handler_config or ExceptionHandlerConfig())
        return rollout.row, None

    def log(self, row: EvaluationRow) -> None:
        if id(row) in self._unchanged:
            self._unchanged.remove(id(row))  # An attempt begins by logging its row, which the driver has done.
        else:
            self.send(Update(row.execution_metadata.rollout_id, dumps(row)))

    def log_progress(self, row: EvaluationRow, first_new_message: int) -> None:
        news = row.messages[first_new_message:], row.execution_metadata.usage
        self.send(Update(row.execution_metadata.rollout_id, dumps(news), first_new_message))

    def read(self, rollout_id: str | None = None) -> list[EvaluationRow]:
        raise ConfigurationError("config.logger.read() cannot be used with --ep-ray: the store is on the driver.")


def _failure(error: Any, retries: ExceptionHandlerConfig | None = None) -> Failure:
    known = (kind.__name__ for kind in type(error).__mro__ if _is_known(kind))
    return Failure(
        type_name=next(known, "EvalProtocolError"),
        message=scrub(str(error)) if type(error).__name__ in PYTEST_OUTCOMES else describe(error),
        retryable=retries is not None and isinstance(error, Exception) and deserves_retry(error, retries),
        retry_after=error.retry_after if isinstance(error, EvalProtocolError) else None,
    )


def _is_known(kind: type) -> bool:
    # Other libraries have a NotFoundError too.
    return kind.__name__ in _KNOWN_ERRORS and kind.__module__ in (exceptions.__name__, "builtins", "_pytest.outcomes")
