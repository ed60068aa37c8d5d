"""A scorer may edit its row. What it changed is kept, so that scoring again starts from the rollout as it was."""

from typing import Any

from eval_protocol.models._copying import own_copy
from eval_protocol.models._messages import Message
from eval_protocol.models._remarks import REMARKS, remarks_of
from eval_protocol.models._row import EvaluationRow

_KEY = "before_scoring"
# Logprobs are left out: they can outweigh the rest of a row many times over.
_NESTED_FIELDS = ("content", "tool_calls", "function_call", "control_plane_step")


class Unscored:
    """A row's messages, ground truth, dataset info, remarks and result, held cheaply while the scorer has the row."""

    def __init__(self, row: EvaluationRow) -> None:
        self._messages = [_message_fields(message) for message in row.messages]
        self._ground_truth = own_copy(row.ground_truth)
        self._dataset_info = own_copy(row.input_metadata.dataset_info)
        self._remarks = remarks_of(row)
        self._result = row.evaluation_result and row.evaluation_result.model_dump(warnings=False)

    def note_changes(self, row: EvaluationRow) -> None:
        before: dict[str, Any] = {"evaluation_result": self._result} if self._result else {}
        if _differ(self._messages, [vars(message) | (message.__pydantic_extra__ or {}) for message in row.messages]):
            before["messages"] = [
                Message.model_construct(**fields).model_dump(warnings=False) for fields in self._messages
            ]
        if _differ(self._ground_truth, row.ground_truth):
            before["ground_truth"] = self._ground_truth
        if _differ(self._dataset_info, row.input_metadata.dataset_info):
            before["dataset_info"] = self._dataset_info
        if self._remarks != remarks_of(row):
            before[REMARKS] = self._remarks
        if before:
            row.execution_metadata.extra = {**(row.execution_metadata.extra or {}), _KEY: before}


def _message_fields(message: Message) -> dict[str, Any]:
    fields = vars(message) | (own_copy(message.__pydantic_extra__) or {})
    for name in _NESTED_FIELDS:
        fields[name] = own_copy(fields[name])
    return fields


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
    for call in row.execution_metadata.calls or ():
        call.discarded |= call.scoring
    before = (forget_scoring_remarks(row).execution_metadata.extra or {}).pop(_KEY, {})
    if "dataset_info" in before:
        row.input_metadata.dataset_info = before.pop("dataset_info")
    restored = EvaluationRow.model_validate(before)
    for name in before:
        setattr(row, name, getattr(restored, name))
    return row


def forget_scoring_remarks(row: EvaluationRow) -> EvaluationRow:
    before = (row.execution_metadata.extra or {}).get(_KEY, {})
    if REMARKS in before:
        set_remarks(row, before.pop(REMARKS))
    return row


def set_remarks(row: EvaluationRow, remarks: dict[str, list[int]]) -> None:
    others = {name: value for name, value in (row.execution_metadata.extra or {}).items() if name != REMARKS}
    row.execution_metadata.extra = others | {REMARKS: remarks} if remarks else others


def forget_scoring_calls(row: EvaluationRow) -> EvaluationRow:
    """For a copy in another run, which did not pay for them. They come last, so no other call points at them."""
    if calls := row.execution_metadata.calls:
        row.execution_metadata.calls = [call for call in calls if not call.scoring] or None
    return row
