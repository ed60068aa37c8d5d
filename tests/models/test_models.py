import json
import math
import os
import random
import subprocess
import sys

import numpy
import pytest
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletionMessageToolCall

from eval_protocol import exceptions
from eval_protocol._secrets import redact, scrub
from eval_protocol.models import (
    ErrorInfo,
    EvalMetadata,
    EvaluateResult,
    EvaluationRow,
    ExecutionMetadata,
    Message,
    Status,
    StepOutput,
    TerminationReason,
)
from eval_protocol.models._ids import generate_id


def test_message_accessors():
    row = EvaluationRow(
        messages=[
            {
                "role": "user",
                "content": [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": "u"}}],
            },
            {"role": "assistant", "content": "b", "control_plane_step": {"reward": 0.5, "termination_reason": "old"}},
            {
                "role": "assistant",
                "content": "c",
                "control_plane_step": {"reward": None, "terminated": True, "termination_reason": "won"},
            },
            {"role": "tool", "content": "d"},
        ],
        input_metadata={"row_id": "r", "split": "test"},
        evaluation_result=EvaluateResult(score=1, step_outputs=[StepOutput(step_index=0, base_reward=1)]),
    )
    assert (row.get_first_user_message().text, row.get_answer(), row.get_system_message().content) == ("a", "c", "")
    assert (len(row.get_assistant_messages()), len(row.get_user_messages()), row.get_conversation_length()) == (2, 1, 4)
    assert (row.get_steps(), row.get_total_reward(), row.get_terminated(), row.get_termination_reason()) == (
        2,
        0.5,
        True,
        "won",
    )
    assert (row.get_input_metadata("split"), row.get_input_metadata("none", 3), row.is_trajectory_evaluation()) == (
        "test",
        3,
        True,
    )
    assert EvaluationRow.from_dict(row.to_dict()) == row
    empty = EvaluationRow()
    assert (empty.last_assistant_message(), empty.get_first_user_message(), empty.get_termination_reason()) == (
        None,
        None,
        "unknown",
    )


def test_results_read_like_dicts():
    result = EvaluateResult(score=0.5)
    assert (result["score"], result.get("nope", 1), "reason" in result) == (0.5, 1, True)
    assert dict(result.items()) == dict(zip(result.keys(), result.values(), strict=True))


def test_openai_objects_are_accepted_and_missing_call_ids_invented():
    call = ChatCompletionMessageToolCall(id="c", type="function", function={"name": "f", "arguments": "{}"})
    message = Message(role="assistant", content=None, tool_calls=[call], reasoning_content="r", weight=1, logprobs=[])
    assert message.dump_mdoel_for_chat_completion_request() == {"role": "assistant", "tool_calls": [call.model_dump()]}
    loose = Message.model_validate(
        {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}] * 2}
    )
    assert len({call.id for call in loose.tool_calls}) == 2
    assert loose.tool_calls[0].function.arguments == '{"a": 1}'
    usage = CompletionUsage(prompt_tokens=1, completion_tokens=2, total_tokens=3)
    assert ExecutionMetadata(usage=usage).usage.total_tokens == 3


@pytest.mark.parametrize("text", ["plain", "half \ud83d and \x00"])
def test_json_is_strict_and_round_trips(text):
    row = EvaluationRow(messages=[Message(role="user", content=text), Message(role="assistant", content=None)])
    row.evaluation_result = EvaluateResult(score=math.nan)
    row.input_metadata.dataset_info = {"array": numpy.arange(2), "object": object, "bytes": b"\xff"}
    json.loads(row.to_json().encode(), parse_constant=pytest.fail)
    again = EvaluationRow.from_json(row.to_json())
    assert again.messages == row.messages
    assert math.isnan(again.evaluation_result.score)
    assert again.input_metadata.dataset_info["array"] == [0, 1]


def test_the_hash_is_of_the_content_in_every_process():
    code = "from eval_protocol import EvaluationRow; print(hash(EvaluationRow(ground_truth={'b': 1, 'a': 2}, pid=1)))"
    there = subprocess.run([sys.executable, "-c", code], capture_output=True, env={**os.environ, "PYTHONHASHSEED": "7"})
    assert (
        int(there.stdout) == hash(EvaluationRow(ground_truth={"a": 2, "b": 1})) != hash(EvaluationRow(ground_truth=1))
    )


def test_ids_do_not_repeat_when_random_is_seeded():
    state = random.getstate()
    first = generate_id()
    random.setstate(state)
    assert generate_id() != first


@pytest.mark.parametrize("code", [code for code in Status.Code if 1 <= code <= 16])
def test_every_error_code_has_constructors_and_an_exception(code):
    status = getattr(Status, f"rollout_{code.name.lower()}_error")("why", {"key": 1})
    assert (status.code, status.is_error(), status.get_extra_info()) == (code, True, {"key": 1})
    if code != Status.Code.ABORTED:
        assert getattr(Status, f"{code.name.lower()}_error")("why").code == code
    error = exceptions.exception_for_status_code(code, "why")
    assert (type(error).__name__, error.status_code) == (code.name.title().replace("_", "") + "Error", code)


def test_statuses_that_are_no_errors():
    finished = Status.rollout_finished(TerminationReason.MAX_STEPS)
    assert finished.details == [ErrorInfo.termination_reason("max_steps").to_aip193_format()]
    assert (finished.get_termination_reason(), finished.is_finished(), finished.is_error()) == (
        "max_steps",
        True,
        False,
    )
    assert Status.score_invalid().is_score_invalid()
    assert Status.cancelled_error("x").is_stopped()
    assert exceptions.exception_for_status_code(Status.Code.FINISHED) is None
    assert isinstance(
        exceptions.exception_for_status_code(Status.response_quality_error().code), exceptions.ResponseQualityError
    )


@pytest.mark.parametrize(
    ("rollout", "scoring", "result", "outcome"),
    [
        (Status.rollout_running(), None, None, "running"),
        (Status.rollout_running(), None, EvaluateResult(score=0), "scored"),
        (Status.rollout_finished(), Status.eval_running(), EvaluateResult(score=1), "running"),
        (Status.rollout_finished(), Status.eval_finished(), EvaluateResult(score=math.nan), "error"),
        (Status.rollout_finished(), Status.score_invalid(), EvaluateResult(score=1), "invalid"),
        (Status.rollout_finished(), None, None, "invalid"),
        (Status.rollout_deadline_exceeded_error("slow"), Status.eval_finished(), EvaluateResult(score=0), "error"),
        (Status.aborted("killed"), Status.eval_running(), None, "aborted"),
    ],
)
def test_only_a_scored_row_has_a_score(rollout, scoring, result, outcome):
    metadata = EvalMetadata(name="e", num_runs=1, aggregation_method="mean", status=scoring)
    row = EvaluationRow(rollout_status=rollout, eval_metadata=metadata, evaluation_result=result)
    assert (row.get_outcome(), row.get_score() is not None) == (outcome, outcome == "scored")
    assert bool(row.get_unscored_cause()) == (outcome not in ("scored", "running"))


def test_redaction_hides_keys_and_keeps_sampling_settings():
    params = {
        "max_tokens": 5,
        "stop_token": "</s>",
        "aws_secret_access_key": "aws-secret-value",
        "extra_body": {"access_token": "nested-secret"},
        "headers": {"X-Title": "My app"},
        "base_url": "http://me:url-password@127.0.0.1/v1?api-key=query-secret&v=2",
        "http_client": object(),
    }
    assert redact(params) == {
        "max_tokens": 5,
        "stop_token": "</s>",
        "aws_secret_access_key": "[redacted]",
        "extra_body": {"access_token": "[redacted]"},
        "headers": {"X-Title": "[redacted]"},
        "base_url": "http://[redacted]@127.0.0.1/v1?api-key=[redacted]&v=2",
        "http_client": "<object>",
    }
    assert scrub("My app sent nested-secret") == "My app sent [redacted]"
