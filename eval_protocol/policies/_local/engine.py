"""One loaded model and the thread that runs it, so that no event loop waits for torch."""

import atexit
import contextlib
import gc
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from eval_protocol._optional import require
from eval_protocol.exceptions import ConfigurationError, InternalError
from eval_protocol.models import CompletionParams
from eval_protocol.policies._local.settings import Sampled, SampleRequest
from eval_protocol.policies._local.source import ModelSource, keep_kernels_offline
from eval_protocol.policies._policy import Turn

if TYPE_CHECKING:
    from eval_protocol.policies._local.loading import Loaded
    from eval_protocol.policies._local.sampler import Sampler
    from eval_protocol.policies._local.sequence import Sequence

# Loading changes torch's defaults for the whole process while it lasts.
_loading = threading.Lock()
_exiting = threading.Event()
_engines: "weakref.WeakValueDictionary[ModelSource, Engine]" = weakref.WeakValueDictionary()
_latest: "deque[Engine]" = deque(maxlen=1)
"""Stays loaded between evals. Any other model lives only as long as a policy that uses it."""


@dataclass(frozen=True)
class Job:
    """Both functions run on the engine's thread, which is the only one to touch the tokenizer."""

    prepare: Callable[["Loaded"], SampleRequest]
    finish: Callable[["Loaded", SampleRequest, Sampled], Turn]
    result: Future[Turn] = field(default_factory=Future)


class Engine:
    def __init__(self, source: ModelSource) -> None:
        self._source = source
        self._ready: tuple[Loaded, Sampler] | None = None
        self._lock = threading.Lock()
        self._arrived: deque[Job] = deque()
        self._running: list[tuple[Job, Sequence]] = []
        self._thread: threading.Thread | None = None

    def submit(self, job: Job) -> Future[Turn]:
        """Cancelling the future frees its place in the batch."""
        with self._lock:
            self._arrived.append(job)
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="eval-protocol-model", daemon=True)
                self._thread.start()
        return job.result

    @property
    def placement(self) -> str | None:
        return self._ready[0].placement if self._ready else None

    def wait_until_idle(self) -> None:
        # Loading is not waited for, since a download can take an hour.
        if self._ready and (thread := self._thread):
            thread.join(30)

    def _work(self) -> None:
        while not _exiting.is_set():
            with self._lock:
                if not (self._arrived or self._running):
                    self._thread = None
                    return
            try:
                self._advance(*(self._ready or self._load()))
            except BaseException as error:  # noqa: BLE001 - handed to the rollouts, which would otherwise wait for ever
                self._fail_all(error)

    def _load(self) -> "tuple[Loaded, Sampler]":
        with _loading:
            keep_kernels_offline()
            for package in ("torch", "transformers"):
                require(package, purpose=f"hf/{self._source.name}", install="torch transformers")
            from eval_protocol.policies._local.loading import load
            from eval_protocol.policies._local.sampler import Sampler

            if len(_engines) > 1:
                gc.collect()  # The previous eval's model may be held only by a cycle, and both may not fit.
            loaded = load(self._source)
        size = self._source.max_batch_size
        self._ready = loaded, Sampler(loaded.model, loaded.tokenizer, processor=loaded.processor, max_batch_size=size)
        return self._ready

    def _advance(self, loaded: "Loaded", sampler: "Sampler") -> None:
        while self._arrived:
            job = self._arrived.popleft()
            try:
                self._running.append((job, sampler.add(job.prepare(loaded))))
            except BaseException as error:  # noqa: BLE001 - one bad request is its own rollout's failure
                _settle(job, error)
        for job, sequence in self._running:
            sequence.abandoned = job.result.cancelled()
        sampler.step()
        for job, sequence in self._running:
            if sequence.ended and not sequence.abandoned:
                _settle(job, sequence.error or job.finish(loaded, sequence.request, sequence.sampled))
        self._running = [(job, sequence) for job, sequence in self._running if not sequence.ended]

    def _fail_all(self, error: BaseException) -> None:
        jobs, self._running = [job for job, _ in self._running], []
        if self._ready is None:
            jobs = [self._arrived.popleft() for _ in range(len(self._arrived))]
        else:
            self._ready[1].clear()
        for job in jobs:
            _settle(job, error)


def engine_for(source: ModelSource) -> Engine:
    engine = _engines.setdefault(source, Engine(source))
    _latest.append(engine)
    return engine


def placement_note(params: CompletionParams) -> str:
    """Where the `hf/` model of these parameters runs, if it has been loaded in this process."""
    given = {**params, **(params.get("extra_body") or {})}
    with contextlib.suppress(ConfigurationError):
        engine = _engines.get(ModelSource.take(str(params.get("model")).removeprefix("hf/"), given))
        if engine and engine.placement:
            return f"The model ran {engine.placement}."
    return ""


def release_latest_model() -> None:
    """Lets its memory go, once no policy uses it."""
    _latest.clear()


def _settle(job: Job, outcome: Turn | BaseException) -> None:
    with contextlib.suppress(InvalidStateError):  # It was cancelled.
        if isinstance(outcome, Turn):
            job.result.set_result(outcome)
        else:
            # A panic in a tokenizer's Rust code is no Exception, and a rollout would not catch it.
            job.result.set_exception(outcome if isinstance(outcome, Exception) else InternalError(repr(outcome)))


@atexit.register
def _stop_engines() -> None:
    """A thread that is still inside torch when the interpreter ends can abort the process."""
    _exiting.set()
    for engine in list(_engines.values()):
        engine.wait_until_idle()
