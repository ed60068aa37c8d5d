"""Functions from rows to rows, for `preprocess_fn`. None of them changes the rows that it is given."""

from collections.abc import Iterable
from typing import Any

from eval_protocol.exceptions import DatasetError
from eval_protocol.models import EvaluationRow, InputMetadata, Message, digest, generate_id

__all__ = [
    "assistant_to_ground_truth",
    "create_rows_from_indices",
    "filter_longest_conversation",
    "multi_turn_assistant_to_ground_truth",
]


def assistant_to_ground_truth(data: Iterable[EvaluationRow]) -> list[EvaluationRow]:
    """Remove each row's last message, the assistant's, and make it the ground truth `assistant: <content>`."""
    rows = []
    for number, row in enumerate(data, 1):
        if not row.messages or row.messages[-1].role != "assistant":
            raise DatasetError(f"Row {number} does not end with an assistant message, so it has no ground truth.")
        rows.append(_cut_at(row, len(row.messages) - 1))
    return rows


def multi_turn_assistant_to_ground_truth(data: Iterable[EvaluationRow]) -> list[EvaluationRow]:
    """One row per assistant turn, with the conversation before it. A conversation that was seen already is skipped."""
    rows: dict[str, EvaluationRow] = {}
    for row in data:
        turns = [index for index, message in enumerate(row.messages) if message.role == "assistant"]
        for turn, index in enumerate(turns, 1):
            key = digest([row.tools, [message.to_json() for message in row.messages[:index]]])
            if key in rows:
                continue
            rows[key] = cut = _cut_at(row, index)
            # Rows that share an id would count as repeats of one question.
            cut.execution_metadata.rollout_id = generate_id()
            if row.input_metadata.row_id is not None:
                cut.input_metadata.row_id = f"{row.input_metadata.row_id}-turn{turn}"
    return list(rows.values())


def filter_longest_conversation(data: Iterable[EvaluationRow]) -> list[EvaluationRow]:
    """Of rows that share a rollout id, as the snapshots of one trace do, keep the one with the most messages."""
    longest: dict[str | int, EvaluationRow] = {}
    for index, row in enumerate(data):
        key = row.execution_metadata.rollout_id or index
        if key not in longest or len(row.messages) > len(longest[key].messages):
            longest[key] = row
    return list(longest.values())


def create_rows_from_indices(count: int, **metadata: Any) -> list[EvaluationRow]:
    """Rows without messages, with the ids "0", "1" and so on. The keywords go into each `input_metadata`."""
    return [
        EvaluationRow(input_metadata=InputMetadata(**{**metadata, "row_id": str(index)}).model_copy(deep=True))
        for index in range(count)
    ]


def _cut_at(row: EvaluationRow, index: int) -> EvaluationRow:
    changes = {"messages": row.messages[:index], "ground_truth": _as_text(row.messages[index])}
    return row.model_copy(update=changes).model_copy(deep=True)


def _as_text(message: Message) -> str:
    calls = [f"[Tool Call: {call.function.name}({call.function.arguments})]" for call in message.tool_calls or ()]
    return "\n".join([f"{message.role}: {message.text}", *calls])
