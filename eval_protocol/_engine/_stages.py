"""Logging a row as it begins, has been played, and ends.

Each stage costs a twelfth of a quick row's time, and the store keeps only the last. So there the first two are
written only once they have lasted a moment.
"""

import asyncio
import contextlib
import time

from eval_protocol._engine._jobs import Job
from eval_protocol.dataset_logger import parse_row

_MOMENT_SECONDS = 0.2


class Stages:
    def __init__(self, *, may_wait: bool) -> None:
        """Nothing may wait on a loop that a scorer can block."""
        self._may_wait = may_wait
        self._waiting: dict[Job, tuple[float, str | None]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def began(self, job: Job) -> None:
        if self._may_wait and job.lane.keeps_only_the_last and job.attempts == 1:
            self._wait(job, None)
        else:
            self._now(job)

    def played(self, job: Job) -> None:
        if self._may_wait and job.lane.keeps_only_the_last:
            self._wait(job, job.row.to_json())  # The scorer may edit the row meanwhile.
        else:
            self._now(job)

    def ended(self, job: Job) -> None:
        job.stored = self._now(job)

    def _now(self, job: Job) -> str | None:
        self._waiting.pop(job, None)
        return job.lane.log(job.row)

    def _wait(self, job: Job, text: str | None) -> None:
        self._waiting.pop(job, None)  # They stay in the order of their times.
        self._waiting[job] = time.monotonic(), text
        self._timer = self._timer or asyncio.get_running_loop().call_later(_MOMENT_SECONDS / 4, self._write_the_slow)

    def _write_the_slow(self) -> None:
        before = time.monotonic() - _MOMENT_SECONDS
        for job, (since, text) in list(self._waiting.items()):
            if since > before:
                break
            del self._waiting[job]
            # What is wrong with the store, or with a row in the user's hands, is found again when a row ends.
            with contextlib.suppress(Exception):
                job.lane.logger.log(job.row if text is None else parse_row(text))
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_MOMENT_SECONDS / 4, self._write_the_slow) if self._waiting else None
