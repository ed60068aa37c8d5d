"""Stopping a run that cannot work, such as one with a wrong key, before it has failed on every row."""

from eval_protocol import exceptions

_NOBODY_GETS_THROUGH = (
    exceptions.UnauthenticatedError,
    exceptions.PermissionDeniedError,
    exceptions.NotFoundError,
    exceptions.UnreachableError,
    ConnectionRefusedError,
)
_FIRST_ROWS = 10
_FAILURES_IN_A_ROW = 200


class Breaker:
    """Watches one experiment's rollouts."""

    def __init__(self, concurrency: int, *, has_worked: bool, tolerant: bool) -> None:
        self._first_rows = min(_FIRST_ROWS, max(concurrency, 3))
        self._streak_limit = None if tolerant else max(_FAILURES_IN_A_ROW, 2 * concurrency)
        self._has_worked = has_worked
        self._failed_first: set[int] = set()
        self._streak = 0

    def trips(self, row_index: int, error: BaseException | None) -> str | None:
        """Note how a rollout ended. Gives the reason when the run should stop."""
        self._has_worked |= error is None
        blocked = isinstance(error, _NOBODY_GETS_THROUGH)
        self._streak = self._streak + 1 if blocked else 0
        # The first rows to start, not the first to end: refusals come back sooner than answers.
        if (blocked or isinstance(error, exceptions.InvalidArgumentError)) and row_index < self._first_rows:
            self._failed_first.add(row_index)
        if not self._has_worked and len(self._failed_first) == self._first_rows:
            return f"the first {self._first_rows} rows all failed"
        if self._streak == self._streak_limit:
            return f"{self._streak} rollouts in a row failed"
        return None
