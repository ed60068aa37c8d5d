"""Saying how far a long job on the store has come."""

import sys
import time

_FEWEST_ROWS = 2_000
_SECONDS_BETWEEN_LINES = 2.0


class Meter:
    """A line on stderr now and then. A job that is over in a moment gets none."""

    def __init__(self, job: str, total: int) -> None:
        self._job, self._total = job, total
        self._due = 0.0
        self.show(0)

    def show(self, done: int) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
            self._say(f"{min(done, self._total):,} of {self._total:,} rows")

    def finish(self) -> None:
        self._say("done")

    def _say(self, state: str) -> None:
        if self._total >= _FEWEST_ROWS:
            print(f"{self._job}: {state}", file=sys.stderr, flush=True)
