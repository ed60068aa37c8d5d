"""What the engine is fed: rows, each in the lane that says who plays it and where it goes."""

import copy
import operator
from collections.abc import Awaitable, Callable

from eval_protocol._engine._breaker import Breaker
from eval_protocol._engine._cache import ReplyCache
from eval_protocol._engine._failures import error_status
from eval_protocol._secrets import scrub
from eval_protocol.dataset_logger import DatasetLogger
from eval_protocol.exceptions import EvalProtocolError
from eval_protocol.models import CompletionParams, EvaluationRow, mend
from eval_protocol.policies import Meter, Policy

OwnPolicies = Callable[[EvaluationRow, CompletionParams], Policy]
_IDS = ("invocation_id", "experiment_id", "rollout_id", "run_id", "row_index", "run_index", "training")
_ids_of = operator.attrgetter(*_IDS)


class UnreadableRowError(EvalProtocolError):
    pass


class Lane:
    """One model's share of the work."""

    def __init__(self, logger: DatasetLogger, params: CompletionParams | None = None) -> None:
        self.logger = logger
        self.keeps_only_the_last = False
        """True for the store. A logger of the user's own sees every stage of a row."""
        self.params = params or {}
        self.own_policies: OwnPolicies | None = None
        """Takes the policy's turns in place of the model that the parameters name. Other roles keep theirs."""
        self.cache: ReplyCache | None = None
        self.breaker: Breaker | None = None
        self.first_error: BaseException | None = None
        """The first that user code raised for one of its rows, with its frames, for a debugger."""
        self.meter: Meter | None = None

    def log(self, row: EvaluationRow) -> str | None:
        """Gives the JSON that was stored, where that is known."""
        self.logger.log(row)
        return None

    def count(self, row: EvaluationRow, stored: str | None) -> None:
        """Take in a row that has ended, with what `log` gave for it."""


class Job:
    """One row's way through its attempts and its scoring. `row` is its latest state, and says what is left to do."""

    def __init__(self, lane: Lane, row: EvaluationRow, fresh: Callable[[], EvaluationRow] | None = None) -> None:
        self.lane = lane
        self.row = row
        self.fresh = fresh or (lambda: row)
        self.error: BaseException | None = None
        self.attempts = 0
        self.stored: str | None = None
        """Its JSON, once it has ended and is logged."""
        self._ids, self._row_id = _ids_of(row.execution_metadata), row.input_metadata.row_id
        self.first_attempt: Awaitable[EvaluationRow] | None = None

    @property
    def needs_rollout(self) -> bool:
        return self.row.rollout_status.is_running()

    @property
    def needs_score(self) -> bool:
        metadata = self.row.eval_metadata
        return metadata is None or metadata.status is None or metadata.status.is_running()

    def restore_ids(self) -> None:
        """User code may have put new metadata on the row, which would take it out of its run."""
        if _ids_of(execution := self.row.execution_metadata) != self._ids:
            vars(execution).update(zip(_IDS, self._ids, strict=True))
        if self.row.input_metadata.row_id is None:
            self.row.input_metadata.row_id = self._row_id

    def replaces(self, failed: EvaluationRow) -> "Job":
        """The calls of a failed attempt were paid for, so they stay on the row."""
        if calls := failed.execution_metadata.calls:
            self.row.execution_metadata.calls = [call.model_copy(update={"discarded": True}) for call in calls]
        return self

    def fail(self, error: BaseException) -> None:
        self.error = error
        mend(self.row)
        status = self.row.rollout_status
        if status.is_error():
            status.message = scrub(status.message)
        else:
            self.row.rollout_status = error_status(error)


def keep_identity(returned: EvaluationRow, given: EvaluationRow) -> EvaluationRow:
    """User code may hand back a row that it built anew. It takes the place of the one that it was given.

    Either way it is checked, and raises if a part cannot be read. Even then, `given` can be stored.
    """
    fault = mend(given)
    if returned is not given:
        returned = returned.model_copy()  # It may be handed back for other rows too.
        fault = mend(returned)
        returned.messages = list(returned.messages)
        for name in ("execution_metadata", "input_metadata", "eval_metadata"):
            setattr(returned, name, copy.copy(getattr(returned, name)))
        for name in _IDS:
            setattr(returned.execution_metadata, name, getattr(given.execution_metadata, name))
        for name in given.execution_metadata.model_fields_set - returned.execution_metadata.model_fields_set:
            setattr(returned.execution_metadata, name, getattr(given.execution_metadata, name))
        returned.input_metadata.row_id = given.input_metadata.row_id
        returned.input_metadata.completion_params = given.input_metadata.completion_params
        returned.eval_metadata = returned.eval_metadata or given.eval_metadata
        returned.pid = given.pid
        if returned.rollout_status.is_running():
            returned.rollout_status = given.rollout_status
    if fault:
        raise UnreadableRowError(f"The row was given a value that does not fit. {fault}", permanent=True)
    return returned
