import json

import pytest

from eval_protocol.data_loader import default_dataset_adapter, load_rows
from eval_protocol.exceptions import DatasetError
from eval_protocol.models import EvaluateResult, EvaluationRow, InputMetadata, Message

CHAT = [{"role": "user", "content": "Hi"}]


def adapt(**record):
    return default_dataset_adapter([record])[0]


def texts(row):
    return [(message.role, message.content) for message in row.messages]


@pytest.mark.parametrize("prompt", ["question", "Prompt", "input", "PROBLEM", "query", "instruction"])
@pytest.mark.parametrize("truth", ["answer", "Ground Truth", "target", "expectedOutput", "label"])
def test_common_names_are_mapped(prompt, truth):
    row = adapt(**{"ID": 7, prompt: "2+2?", truth: 0, "System": "Be brief", "Level": 3})
    assert texts(row) == [("system", "Be brief"), ("user", "2+2?")]
    assert row.ground_truth == 0
    assert row.input_metadata == InputMetadata(row_id="7", dataset_info={"Level": 3})


def test_a_weaker_name_gives_way_and_is_kept():
    row = adapt(problem="p", solution="long", answer="4")
    assert (row.ground_truth, row.input_metadata.dataset_info) == ("4", {"solution": "long"})


def test_an_instruction_is_followed_by_its_input():
    assert texts(adapt(instruction="Translate", input="chat", output="cat")) == [("user", "Translate\n\nchat")]
    assert texts(adapt(instruction="Count", input="")) == [("user", "Count")]


@pytest.mark.parametrize(
    "columns",
    [
        {"choices": ["x", "y", "3"]},
        {"options": '["x", "y", 3]'},
        {"choices": {"b": "y", "a": "x", "c": "3"}},
        {"choices": {"text": ["x", "y", "3"], "label": ["1", "2", "3"]}, "answer": "2"},
        {"A": "x", "B": "y", "C": "3", "D": ""},
        {"option_a": "x", "option_b": "y", "option_c": 3},
    ],
)
def test_choices_are_shown_to_the_model_and_kept(columns):
    row = adapt(**{"question": "Which?", "answer": "B", **columns})
    assert texts(row) == [("user", "Which?\n\nA. x\nB. y\nC. 3")]
    assert (row.ground_truth, row.input_metadata.dataset_info) == ("B", {"choices": ["x", "y", "3"]})


def test_operands_are_not_choices():
    assert adapt(question="a+b?", A=1, B=2).input_metadata.dataset_info == {"A": 1, "B": 2}


@pytest.mark.parametrize("columns", [{"seed": 0}, {"seed": "0"}, {"seed": 0.0}, {"reset": '{"seed": 0}'}])
def test_a_seed_alone_is_an_environments_row(columns):
    row = adapt(**columns)
    assert (row.messages, row.input_metadata.dataset_info) == ([], {"reset": {"seed": 0}})


@pytest.mark.parametrize("columns", [{"messages": CHAT}, {"messages": json.dumps(CHAT)}, {"prompt": CHAT}])
def test_conversations_are_kept(columns):
    row = adapt(**columns, answer="Hello", tools=[{"type": "function"}], id=2.0)
    assert (texts(row), row.ground_truth, row.tools) == ([("user", "Hi")], "Hello", [{"type": "function"}])
    assert row.input_metadata.row_id == "2"


def test_a_chat_records_other_keys_are_also_attributes():
    row = adapt(messages=CHAT, options={"level": 3})
    assert row.options == row.input_metadata.dataset_info["options"] == {"level": 3}


def test_whole_rows_pass_through(save):
    row = EvaluationRow(
        messages=[Message(role="user", content="Hi")],
        input_metadata=InputMetadata(row_id="r", dataset_info={"seed": 1}),
        evaluation_result=EvaluateResult(score=0.5),
        answer="an extra field",
    )
    assert list(load_rows(save("a.jsonl", row.to_json()))) == [row]


def test_metadata_may_sit_beside_mapped_columns():
    row = adapt(question="q", answer="a", input_metadata={"row_id": "r"})
    assert (texts(row), row.ground_truth, row.input_metadata.row_id) == ([("user", "q")], "a", "r")


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"question": "a", "prompt": "b"}, "the prompt could be any of the columns 'question', 'prompt'"),
        ({"question": "a", "answer": 1, "target": 2}, "the ground truth could be any of"),
        ({"question": "a", "answer": 1, "Answer": 2}, "the ground truth could be any of"),
        ({"text": "a", "answer": 1}, r"no column holds the prompt \(found: 'text', 'answer'\)"),
        ({"question": " ", "seed": 3}, "'question' is empty"),
        ({"question": float("nan")}, "'question' is empty"),
        ({"question": ["a", "b"]}, "list of messages"),
        ({"messages": "Hi"}, "the messages must be JSON"),
        ({"messages": "[] x"}, "more text"),
        ({"messages": [{"content": "Hi"}]}, "'messages.0.role' is invalid"),
        ({"messages": [{"role": "user", "text": "Hi"}]}, "message 1 has no content"),
        ({"messages": [{"role": "system", "content": "a"}], "system": "b"}, "both in the messages"),
        ({"question": "a", "choices": "x|y"}, "the choices must be JSON"),
        ({"question": "a", "choices": list(range(27))}, "at most 26"),
        ({"seed": "soon"}, "whole number"),
        ({"seed": 1, "reset": {"seed": 2}}, "the seed is 1, but 2"),
        ({"reset": 5}, "must be an object"),
        ("text", "must be a dict"),
    ],
)
def test_an_unusable_or_ambiguous_record_is_refused(record, cause):
    with pytest.raises(DatasetError, match=f"^Record 2: .*{cause}"):
        default_dataset_adapter([{"question": "fine"}, record])
