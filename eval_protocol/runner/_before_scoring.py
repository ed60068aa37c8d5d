"""A scorer may edit its row. What it changed is kept, so that scoring again starts from the rollout as it was."""

import copy
from typing import Any

from eval_protocol.models import EvaluationRow, Message

_KEY = "before_scoring"


class Unscored:
    """A row's messages, ground truth and result, held cheaply while the scorer has the row."""

    def __init__(self, row: EvaluationRow) -> None:
        self._messages = [dict(vars(message)) for message in row.messages]
        self._ground_truth = copy.copy(row.ground_truth)
        self._result = row.evaluation_result and row.evaluation_result.model_dump(warnings=False)

    def note_changes(self, row: EvaluationRow) -> None:
        before: dict[str, Any] = {"evaluation_result": self._result} if self._result else {}
        if _differ(self._messages, [getattr(message, "__dict__", None) for message in row.messages]):
            before["messages"] = [
                Message.model_construct(**fields).model_dump(warnings=False) for fields in self._messages
            ]
        if _differ(self._ground_truth, row.ground_truth):
            before["ground_truth"] = self._ground_truth
        if before:
            row.execution_metadata.extra = {**(row.execution_metadata.extra or {}), _KEY: before}


def _differ(a: Any, b: Any) -> bool:
    try:
        return bool(a != b)
    except (ValueError, RuntimeError):  # Arrays compare element by element.
        return False


def undo_scoring(row: EvaluationRow) -> EvaluationRow:
    """In place. A function that then sets no result fails, and does not inherit the last one's."""
    status = row.eval_metadata.status if row.eval_metadata else None
    if status is None or not (status.is_running() or row.get_outcome() == "aborted"):
        row.evaluation_result = None
    before = (row.execution_metadata.extra or {}).pop(_KEY, {})
    restored = EvaluationRow.model_validate(before)
    for name in before:
        setattr(row, name, getattr(restored, name))
    return row
