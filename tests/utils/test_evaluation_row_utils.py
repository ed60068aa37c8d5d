import pytest

from eval_protocol.models import EvaluationRow, InputMetadata, Message, ToolCall
from eval_protocol.utils.evaluation_row_utils import (
    assistant_to_ground_truth,
    create_rows_from_indices,
    filter_longest_conversation,
    multi_turn_assistant_to_ground_truth,
)


def chat(*texts, row_id=None):
    messages = [Message(role=("user", "assistant")[index % 2], content=text) for index, text in enumerate(texts)]
    return EvaluationRow(messages=messages, input_metadata=InputMetadata(row_id=row_id))


def test_the_last_reply_becomes_the_ground_truth():
    given = chat("2+2?", "4")
    (row,) = assistant_to_ground_truth([given])
    assert (row.messages, row.ground_truth, len(given.messages)) == (given.messages[:1], "assistant: 4", 2)
    given.messages[1].tool_calls = [ToolCall(function={"name": "add"})]
    assert assistant_to_ground_truth([given])[0].ground_truth == "assistant: 4\n[Tool Call: add({})]"
    with pytest.raises(ValueError, match="Row 2 does not end with an assistant message"):
        assistant_to_ground_truth([given, chat("2+2?")])


def test_each_turn_becomes_its_own_question_once():
    rows = multi_turn_assistant_to_ground_truth([chat("a", "b", "c", "d", row_id="r"), chat("a", "b", "x", "y")])
    assert [(len(row.messages), row.ground_truth, row.input_metadata.row_id) for row in rows] == [
        (1, "assistant: b", "r-turn1"),
        (3, "assistant: d", "r-turn2"),
        (3, "assistant: y", None),
    ]
    assert len({row.execution_metadata.rollout_id for row in rows}) == 3


def test_the_longest_snapshot_of_each_rollout_is_kept():
    short, long, other = chat("a"), chat("a", "b"), chat("c")
    long.execution_metadata.rollout_id = short.execution_metadata.rollout_id
    assert filter_longest_conversation([short, other, long, short]) == [long, other]


def test_rows_from_indices_share_nothing():
    first, second = create_rows_from_indices(2, dataset_info={"reset": {"task": "t"}})
    first.input_metadata.dataset_info["reset"]["seed"] = 1
    assert second.input_metadata == InputMetadata(row_id="1", dataset_info={"reset": {"task": "t"}})
