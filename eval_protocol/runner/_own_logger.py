"""A user's logger, called on the thread that started the run. It may hold a connection that no other can use."""

import asyncio
import copy
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from eval_protocol._engine import describe, running_loop
from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.exceptions import StoreError
from eval_protocol.models import EvaluationRow, Experiment


class OnCallersThread(DatasetLogger):
    """Make it on the caller's running loop. A failure of the logger is raised by the next call."""

    def __init__(self, logger: DatasetLogger) -> None:
        self._logger = logger
        self._loop = asyncio.get_running_loop()
        self._queued: deque[Callable[[], Any]] = deque()
        self._error: Exception | None = None
        self.keeps_experiments = getattr(logger, "keeps_experiments", False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._logger, name)

    def log(self, row: EvaluationRow) -> None:
        self._call("log", copy.deepcopy(row))

    def log_progress(self, row: EvaluationRow, first_new_message: int) -> None:
        self._call("log_progress", copy.deepcopy(row), first_new_message)

    def log_experiment(self, experiment: Experiment) -> None:
        self._call("log_experiment", experiment)

    def flush(self) -> None:
        self._call("flush")

    def read(self, *args: Any, **kwargs: Any) -> list[EvaluationRow]:
        return self._logger.read(*args, **kwargs)

    def _call(self, name: str, *arguments: Any) -> None:
        if method := getattr(self._logger, name, None):
            self._queued.append(partial(method, *arguments))
        if running_loop() is self._loop:
            self._drain()
        else:
            self._loop.call_soon_threadsafe(self._drain)
        if self._error is not None:
            raise StoreError(f"{type(self._logger).__name__} failed: {describe(self._error)}") from self._error

    def _drain(self) -> None:
        while self._queued and self._error is None:
            try:
                self._queued.popleft()()
            except Exception as error:  # noqa: BLE001 - raised in the run, by `_call`
                self._error = error
