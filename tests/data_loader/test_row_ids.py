"""Generated ids are in users' committed baselines, so they never change."""

import pytest

from eval_protocol import EvaluationRow, Message, evaluation_test, run_evaluation
from eval_protocol._spec._dataset import _RowIds
from tests.support.model_server import completion

ASKED = {"role": "user", "content": "2+2?"}
CALL = {"id": "c1", "function": {"name": "add", "arguments": "{}"}, "extra_content": {"signature": "s"}}
PARTS = [
    {"type": "text", "text": "What?", "cache_control": {"type": "ephemeral"}},
    {"image_url": {"url": "data:image/png;base64,AAAA"}},
]
UNKNOWN = {"lang": "en", "audio": {"id": "a"}, "thinking_blocks": [{"thinking": "hm"}], "text": "x", "answer": None}


def row(*messages, **fields):
    return EvaluationRow(messages=list(messages), **fields)


def named(row):
    return _RowIds().name(row)


# The ids are those that commit 3285ea7 gives.
PINNED = [
    (row(ASKED), "740fccbbe0321f2f"),
    (row(ASKED | UNKNOWN), "740fccbbe0321f2f"),
    (row(ASKED | {"ep_native": {"source": "chat:openai"}}), "740fccbbe0321f2f"),
    (row(ASKED | {"ep_native": 7}), "740fccbbe0321f2f"),
    (row({"role": "user", "content": PARTS} | UNKNOWN), "a579f50950a5f410"),
    (row(ASKED, {"role": "assistant", "tool_calls": [CALL], "reasoning_content": "hm"} | UNKNOWN), "2bb922aad4120233"),
    (row(ASKED, ground_truth=[Message(role="assistant", content="4", **UNKNOWN)]), "1c4fd0ffa0b06674"),
    (row(ASKED, ground_truth=ASKED | UNKNOWN), "0a733b84d1076943"),
    (row(ASKED, input_metadata={"dataset_info": {"shot": Message(**ASKED, **UNKNOWN)}}), "5b7fef3477537bd3"),
    (row(ASKED, chosen=Message(**ASKED, **UNKNOWN)), "8629aa2e79452c14"),
]


@pytest.mark.parametrize(("given", "row_id"), PINNED)
def test_ids_are_those_of_the_release(given, row_id):
    assert named(given).row.input_metadata.row_id == row_id


def test_rows_that_differ_only_in_a_new_part_have_different_ids():
    parts = [
        {"type": "input_audio", "input_audio": {"data": "AAAA"}},
        {"type": "input_audio", "input_audio": {"data": "BBBB"}},
        {"type": "file", "file": {"file_id": "f"}},
        {"type": "thinking", "thinking": "a"},
        {"type": "thinking", "thinking": "b"},
        {"type": "input_text", "text": "a"},
        {"type": "text", "text": "a"},
    ]
    ids = {named(row({"role": "user", "content": [part]})).row.input_metadata.row_id for part in parts}
    assert len(ids) == len(parts)


def test_a_changed_unknown_field_is_a_changed_dataset_since_a_scorer_can_read_it():
    assert named(row(ASKED | {"lang": "en"})).content != named(row(ASKED | {"lang": "fr"})).content
    assert hash(row(ASKED | UNKNOWN)) == hash(row(ASKED)) == 874710318763905741


def test_new_parts_and_unknown_fields_reach_the_scorer_and_the_store(model_server):
    parts = [{"type": "file", "file": {"file_id": "f"}}, {"type": "hologram", "depth": None}]
    details = [{"type": "reasoning.encrypted", "data": "c2ln"}]
    model_server.script = lambda _: completion("4", reasoning_details=details)

    @evaluation_test(
        input_rows=[[row({"role": "user", "content": parts, "lang": "en"})]], completion_params=[model_server.params()]
    )
    def case(row):
        return row.messages[0].lang == "en"

    (result,) = run_evaluation(case)
    (stored,) = result.rows()
    asked, reply = (message.model_dump() for message in stored.messages)
    assert (stored.get_score(), asked["content"], asked["lang"]) == (1, parts, "en")
    assert (reply["content"], reply["ep_native"]["fields"]) == ("4", {"reasoning_details": details})
    assert list(model_server.requests[0]["messages"][0]) == ["role", "content"]
