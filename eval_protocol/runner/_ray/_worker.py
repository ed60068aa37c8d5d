"""A worker: an engine that makes single attempts at rollouts and calls the scorer, as the driver orders."""

import asyncio
import pickle
import socket
import warnings
from concurrent.futures import Future, InvalidStateError
from contextlib import AsyncExitStack, suppress
from typing import Any

from eval_protocol import exceptions
from eval_protocol._collector import fewer_collections
from eval_protocol._engine import (
    PYTEST_OUTCOMES,
    Engine,
    Job,
    Lane,
    Pipeline,
    Scorer,
    being_cancelled,
    cancel,
    describe,
    rollout_loop,
    run_blocking,
)
from eval_protocol._secrets import redact, scrub
from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.exceptions import ConfigurationError, EvalProtocolError, StoreError
from eval_protocol.models import EvaluationRow
from eval_protocol.policies import Allowance, Meter, Refusal
from eval_protocol.rollouts import ExceptionHandlerConfig, deserves_retry
from eval_protocol.runner._ray._mail import (
    DRIVER,
    Channel,
    Charge,
    Failure,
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
from eval_protocol.runner._ray._shipment import Surroundings, Work, dumps

# What the driver's breaker and pipeline tell apart.
_KNOWN_ERRORS = {*exceptions.__all__, "ConnectionRefusedError", *PYTEST_OUTCOMES}


class Worker:
    def serve(self, hub: Process, name: int, surroundings: Surroundings, work: bytes) -> str | None:
        """Follow orders until told to stop. What is returned is why this worker, like any other, cannot."""
        surroundings.adopt()
        session = Session(hub, name)
        warnings.showwarning = lambda message, *_, **__: session.send(Notice(scrub(str(message))))
        with fewer_collections():
            return session.serve(surroundings, work)


class Session(DatasetLogger):
    """It is also its processor's logger, which passes rows on to the driver."""

    def __init__(self, hub: Process, name: int) -> None:
        self._channel = Channel(hub, name)
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._recalled: set[int] = set()
        self._meter = Meter()
        self._meter.on_charge = lambda dollars, model: self.send(Charge(dollars, model))
        self._stopped: Future[None] = Future()
        self._calls_sent: dict[str | None, int] = {}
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
        self._mail.add_done_callback(lambda _: self._stop())
        self.send("placed")
        async with AsyncExitStack() as cleanups:
            cleanups.callback(self._mail.cancel)
            engine = self._load(pickle.loads(packed))
            surroundings.check_modules()
            cleanups.push_async_callback(engine.clean_up)
            engine.set_up()
            await engine.run(self._until_stopped)

    def _load(self, work: Work) -> Engine:
        evaluation = self._evaluation = work.evaluation
        self._lanes = [Lane(self, params) for params in work.members or [{}]]
        # Called for its effect: keys among the values are remembered.
        redact({"given": [*work.members, work.arguments, evaluation.rollout_processor_kwargs]})
        return Engine(evaluation, Scorer(evaluation, work.arguments), work.members, self._meter)

    async def _until_stopped(self, pipeline: Pipeline) -> None:
        self._pipeline, self._loop = pipeline, asyncio.get_running_loop()
        self.send("ready")
        await asyncio.wrap_future(self._stopped)
        await cancel(list(self._tasks.values()))

    def _stop(self) -> None:
        with suppress(InvalidStateError):
            self._stopped.set_result(None)

    def send(self, letter: Letter) -> None:
        """From any thread."""
        rollout_loop().call_soon_threadsafe(self._channel.send, DRIVER, letter)

    def _receive(self, sender: int, letter: Letter) -> None:
        match letter:
            case Order():
                self._loop.call_soon_threadsafe(self._start, letter)
            case Recall():
                self._loop.call_soon_threadsafe(self._recall, letter.number)
            case Share():
                self._meter.allowance = Allowance(letter.max_cost, letter.rpm, letter.tpm)
            case Refusal():
                self._meter.close(letter)
            case _:
                self._stop()

    def _start(self, order: Order) -> None:
        task = self._tasks[order.number] = asyncio.create_task(self._obey(order))
        task.add_done_callback(lambda _: self._tasks.pop(order.number))

    def _recall(self, number: int) -> None:
        if task := self._tasks.get(number):
            self._recalled.add(number)
            self._loop.call_soon(task.cancel)  # After its first step, or it would not know to reply.

    async def _obey(self, order: Order) -> None:
        job = None
        try:
            job, failure = Job(self._lanes[order.member], pickle.loads(order.row)), None
            if order.kind == "rollout":
                failure = await self._attempt(job)
            else:
                await self._pipeline.call_scorer([job])
            refusal = self._meter.stopped if self._meter.holds(job.row) else None
            self.send(Reply(order.number, dumps(job.row), failure, refusal))
        except BaseException as error:
            row = None
            with suppress(ConfigurationError):
                row = dumps(job.row) if job else None
            if being_cancelled():
                if order.number in self._recalled:
                    self.send(Reply(order.number, row))
                raise
            # Only what stops a run comes this far.
            stops = _failure(error) if type(error).__name__ in PYTEST_OUTCOMES else None
            self.send(Reply(order.number, row, stops or Failure("ConfigurationError", describe(error))))

    async def _attempt(self, job: Job) -> Failure | None:
        # A processor that overrides __call__ is told to start its server on a first attempt, so once on each worker.
        job.attempts, self._has_rolled_out = int(self._has_rolled_out), True
        rollout_id = job.row.execution_metadata.rollout_id
        self._unchanged.add(id(job.row))
        try:
            await self._pipeline.attempts.once(job)
        except (Exception, asyncio.CancelledError) as error:
            if being_cancelled():
                raise
            if not isinstance(error, ConfigurationError | StoreError):  # These abort the row, with the run.
                job.fail(error)
            return _failure(error, self._evaluation.exception_handler_config or ExceptionHandlerConfig())
        finally:
            self._calls_sent.pop(rollout_id, None)
        return None

    def log(self, row: EvaluationRow) -> None:
        if id(row) in self._unchanged:
            self._unchanged.remove(id(row))  # An attempt begins by logging its row, which the driver has done.
        else:
            self.send(Update(row.execution_metadata.rollout_id, dumps(row)))

    def log_progress(self, row: EvaluationRow, first_new_message: int) -> None:
        execution = row.execution_metadata
        calls, sent = execution.calls or [], self._calls_sent.get(execution.rollout_id, 0)
        self._calls_sent[execution.rollout_id] = len(calls)
        news = row.messages[first_new_message:], execution.usage, sent, calls[sent:]
        self.send(Update(execution.rollout_id, dumps(news), first_new_message))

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
