import csv
import io
import json
import math
from collections import Counter

import pytest

from eval_protocol.dataset_logger import EXPORT_FORMATS, export_rows
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import Message, MetricResult, Status, ToolCall, TrainingMetadata
from tests.dataset_logger.builders import AWKWARD, id_of, make_row

TOKENS = [{"new_prompt_ids": [1, 2], "completion_ids": [3, 4], "logprobs": [-0.5, -0.25]}]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


def export(rows, format, **options):
    return [json.loads(line.encode()) for line in export_rows(rows, format, **options)]


def table(rows, **options):
    data = "".join(export_rows(rows, "csv", **options)).encode()
    assert data.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def tool_episode(score, answer, arguments='{"a": 2}', index=0):
    row = make_row(score, answer=None, index=index)
    call = ToolCall(function={"name": "add", "arguments": arguments})
    row.tools = TOOLS
    row.messages += [
        Message(role="assistant", content=None, tool_calls=[call], control_plane_step={"step": 1}),
        Message(role="tool", content="4", tool_call_id=call.id),
        Message(role="assistant", content=answer),
    ]
    return row


def unscored_rows():
    failed, invalid, *_ = rows = [make_row(score, tokens=TOKENS, answer="no") for score in (0, 0, math.nan, None)]
    failed.rollout_status = Status.rollout_error("HTTP 500")
    invalid.evaluation_result.is_score_valid = False
    return rows


@pytest.mark.parametrize("format", ["tokens", "sft", "preference", "kto"])
def test_unscored_rows_never_become_training_data(format):
    good, notes = make_row(1, tokens=TOKENS), Counter()
    examples = export([good, *unscored_rows()], format, min_score=0, notes=notes)
    assert [example["rollout_id"] for example in examples] == ([] if format == "preference" else [id_of(good)])
    assert sum(count for note, count in notes.items() if "unscored" in note) == 4


def test_in_csv_an_unscored_row_has_an_empty_score_and_a_cause():
    zero = make_row(0, usage={"prompt_tokens": 7})
    zero.evaluation_result.metrics["style"] = MetricResult(score=0.5, reason="")
    records = table([zero, *unscored_rows()])
    assert [record["score"] for record in records] == ["0.0", "", "", "", ""]
    assert (records[0]["metrics"], records[0]["prompt_tokens"]) == ('{"style": 0.5}', "7")
    assert (records[1]["outcome"], records[1]["cause"]) == ("error", "HTTP 500")
    assert len(table([zero, *unscored_rows()], min_score=0)) == 1


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+A1", "@SUM(A1)", "\t=1", "\r=1", " \n=1", "\uff1d1"])
def test_no_cell_is_a_formula(text):
    assert table([make_row(answer=text)])[0]["answer"] == f"'{text}"


@pytest.mark.parametrize("text", ["-5", "-0.25", 'say "hi",\r\nthen; =1', "日本語 😀"])
def test_other_cells_are_exact(text):
    [record] = table([make_row(-2, answer=text)])
    assert (record["answer"], record["score"]) == (text, "-2.0")


def test_a_cell_too_long_for_a_spreadsheet_is_cut_and_counted():
    notes = Counter()
    answer = table([make_row(answer="x" + "😀" * 20_000)], notes=notes)[0]["answer"]
    assert len(answer.encode("utf-16-le")) // 2 < 32_767
    assert (answer[-7:], notes.total()) == ("😀 [cut]", 1)


@pytest.mark.parametrize("format", EXPORT_FORMATS)
def test_awkward_text_is_exported(format):
    rows = [make_row(score, question=AWKWARD, answer=f"{AWKWARD}{score}", tokens=TOKENS) for score in (1, 0)]
    data = "".join(export_rows(rows, format)).encode()
    assert data
    assert b"\0" not in data


@pytest.mark.parametrize("format", [format for format in EXPORT_FORMATS if format != "preference"])
def test_rows_are_read_one_at_a_time(format):
    rows = (make_row(tokens=TOKENS) for _ in range(10))
    next(export_rows(rows, format))
    assert len(list(rows)) >= 9


def test_token_samples():
    turns = [*TOKENS, {"reused": 4, "new_prompt_ids": [5], "completion_ids": [6], "logprobs": [-1.0]}]
    row = make_row(-0.5, tokens=turns, training=TrainingMetadata(step=1, group_id="g", advantage=0.7))
    notes = Counter()
    assert export([row, make_row(), make_row()], "tokens", notes=notes) == [
        {
            "prompt_ids": [1, 2],
            "completion_ids": [3, 4, 5, 6],
            "logprobs": [-0.5, -0.25, 0.0, -1.0],
            "loss_mask": [1, 1, 0, 1],
            "reward": -0.5,
            "advantage": 0.7,
            "truncated": False,
            "group_id": "g",
            "rollout_id": id_of(row),
        }
    ]
    [(note, count)] = notes.items()
    assert ("no token ids" in note, count) == (True, 2)


def test_sft_takes_only_whole_solved_rows_unless_told_otherwise():
    rows = [make_row(1, answer="right"), make_row(0.5, answer="half"), make_row(1, answer="cut", truncated=True)]
    assert [example["completion"][0]["content"] for example in export(rows, "sft")] == ["right"]
    assert [example["completion"][0]["content"] for example in export(rows, "sft", min_score=0.5)] == ["right", "half"]


def test_sft_has_an_example_for_each_of_the_models_own_replies():
    row = tool_episode(1, "four")
    row.messages[:0] = [Message(role="user", content="1+1"), Message(role="assistant", content="a worked example")]
    row.messages[-1].reasoning_content = "adding"
    call, answer = export([row], "sft")
    assert (len(call["prompt"]), len(answer["prompt"])) == (3, 5)
    assert call["completion"][0]["tool_calls"][0]["function"] == {"name": "add", "arguments": {"a": 2}}
    assert answer["completion"] == [{"role": "assistant", "content": "four", "reasoning_content": "adding"}]
    assert json.loads(answer["tools"]) == TOOLS
    row.messages[3].weight = 0
    assert export([row], "sft") == [answer]


def test_what_a_format_cannot_hold_is_left_out_with_its_cause():
    pictured, notes = make_row(), Counter()
    pictured.messages[0] = Message(role="user", content=[{"type": "image_url", "image_url": {"url": "data:,"}}])
    assert export([pictured, make_row(answer=None), tool_episode(1, "four", '{"a": ')], "sft", notes=notes) == []
    assert all(word in note for word, note in zip(["images", "no prompt", "not a JSON object"], notes, strict=True))


def test_kto_labels_by_the_minimum_score():
    rows = [make_row(1), make_row(0.6), make_row(0, truncated=True), make_row(1, truncated=True)]
    assert [example["label"] for example in export(rows, "kto")] == [True, False, False]
    assert [example["label"] for example in export(rows, "kto", min_score=0.5)] == [True, True, False]


def test_preference_pairs_the_best_and_worst_of_each_question():
    scores = [(0, 0.5), (1, 1), (0, -1), (2, 1), (1, 1), (0, 0.9)]
    rows = [make_row(score, index=index, answer=f"worth {score}") for index, score in scores]
    rows += [make_row(5, answer="cut", truncated=True), make_row(-9, question="the same id in another dataset")]
    notes = Counter()
    [pair] = export(rows, "preference", notes=notes)
    assert pair["prompt"] == [{"role": "user", "content": "question 0"}]
    assert (pair["chosen"][0]["content"], pair["rejected"][0]["content"]) == ("worth 0.9", "worth -1")
    assert notes.total() == 3
    assert export(rows, "preference", min_score=1) == []


def test_a_pair_of_episodes_starts_where_the_replies_differ():
    [pair] = export([tool_episode(0, "five"), tool_episode(1, "four")], "preference")
    assert [message["role"] for message in pair["prompt"]] == ["user", "assistant", "tool"]
    assert (pair["chosen"][0]["content"], pair["rejected"][0]["content"]) == ("four", "five")


def test_no_pair_when_the_model_did_not_make_the_difference():
    unlucky = tool_episode(0, "five")
    unlucky.messages[2].content = "5"
    assert export([tool_episode(1, "four"), unlucky], "preference") == []
    assert export([make_row(1), make_row(0)], "preference") == []


def test_bad_options_are_refused_before_any_row_is_read():
    with pytest.raises(ConfigurationError, match=r"no export format 'dpo'.*preference"):
        export_rows([], "dpo")
    with pytest.raises(ConfigurationError, match="finite"):
        export_rows([], "kto", min_score=math.nan)
