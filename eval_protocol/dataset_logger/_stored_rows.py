"""A stored rollout back to a row: its JSON, then what it has gained since, then what is known of its process."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from eval_protocol.dataset_logger._process import DEATH, is_dead
from eval_protocol.dataset_logger._repair import parse_row
from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.exceptions import StoreError
from eval_protocol.models import CallDelta, CostMetrics, EvaluationRow, Message, Status, Usage

CHOSEN = "FROM json_each(?) chosen CROSS JOIN rollouts r ON r.id = chosen.value"
SHARED_BY_CALLS = ("completion_params", "tools")

_RECORDS = f"""SELECT r.id, experiment_id, rollout_id, outcome, process, data
    {CHOSEN} CROSS JOIN rollout_data d ON d.id = r.id"""


def stored_rows(db: Connection, keys: Sequence[int]) -> Iterator[tuple[str, EvaluationRow]]:
    """Each with the experiment that lists it."""
    for key, experiment_id, *record in db.execute(_RECORDS, (json.dumps(keys),)):
        yield experiment_id, _row(db, key, *record)


def readable_rows(db: Connection, keys: Sequence[int]) -> Iterator[tuple[int, str, EvaluationRow]]:
    """As `stored_rows`, with their ids, and without those that are damaged."""
    for key, experiment_id, *record in db.execute(_RECORDS, (json.dumps(keys),)):
        with suppress(StoreError):
            yield key, experiment_id, _row(db, key, *record)


def _row(db: Connection, key: int, rollout_id: str, outcome: str, process: str | None, data: str) -> EvaluationRow:
    try:
        row = parse_row(data)
        if outcome in ("running", "aborted") and row.get_outcome() == "running":
            _add_progress(db, key, row)
            if outcome == "aborted" or is_dead(process):
                _abort(row)
    except (ValueError, TypeError) as error:
        raise StoreError(f"The stored rollout {rollout_id} is not a valid row: {error}") from error
    return row


def _add_progress(db: Connection, key: int, row: EvaluationRow) -> None:
    query = (
        "SELECT message_count, cost_dollars, prompt_tokens, completion_tokens, total_tokens FROM rollouts WHERE id = ?"
    )
    count, cost, *tokens = db.execute(query, (key,)).fetchall()[0]
    query = "SELECT position, message FROM rollout_progress WHERE id = ? AND position < ? ORDER BY position"
    for position, message in db.execute(query, (key, count)):
        row.messages[position : position + 1] = [Message.from_json(message)]
    del row.messages[count:]
    _add_calls(db, key, row)
    _add_totals(row, cost, tokens)


def _add_calls(db: Connection, key: int, row: EvaluationRow) -> None:
    calls = row.execution_metadata.calls or []
    query = "SELECT data FROM rollout_progress_calls WHERE id = ? AND position >= ? ORDER BY position"
    for (data,) in db.execute(query, (key, len(calls))):
        call = CallDelta.from_json(data)
        for name in SHARED_BY_CALLS:
            if isinstance(holder := getattr(call, name), int):
                setattr(call, name, getattr(calls[holder], name))
        calls.append(call)
    if calls:
        row.execution_metadata.calls = calls


def _add_totals(row: EvaluationRow, cost: float | None, tokens: list[Any]) -> None:
    """Those in the JSON may be of the first turn alone."""
    execution = row.execution_metadata
    if tokens[-1] != (execution.usage.total_tokens if execution.usage else None):
        known = dict(zip(("prompt_tokens", "completion_tokens", "total_tokens"), tokens, strict=True))
        execution.usage = None if None in tokens else Usage(**known)
    if cost != (execution.cost_metrics.total_cost_dollar if execution.cost_metrics else None):
        execution.cost_metrics = None if cost is None else CostMetrics(total_cost_dollar=cost)


def _abort(row: EvaluationRow) -> None:
    # A rollout that finished and only waited for its scorer keeps its status, so that it need not be paid for again.
    if row.eval_metadata:
        row.eval_metadata.status = Status.aborted(DEATH)
    if row.rollout_status.is_running() or not row.eval_metadata:
        row.rollout_status = Status.aborted(DEATH)
