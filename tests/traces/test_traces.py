"""recorded/ was written by real SDKs and instrumentation; record.py says how."""

import json
from pathlib import Path

import pytest

from eval_protocol.exceptions import DatasetError
from eval_protocol.traces import load_traces
from tests.support.evals import run_one, stored_rows

RECORDED = Path(__file__).with_name("recorded")
LOGS = ["chat-log.jsonl", "responses-log.jsonl", "messages-log.jsonl"]


def lines(name):
    return [json.loads(line) for line in (RECORDED / name).read_text().splitlines()]


@pytest.fixture
def write(tmp_path):
    def write(records, name="traces.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tmp_path / name

    return write


def transcript(row):
    return [
        (m.role, m.text, [(c.function.name, json.loads(c.function.arguments)) for c in m.tool_calls or ()])
        for m in row.messages
    ]


def expected(city):
    return [
        ("system", "Be brief.", []),
        ("user", f"Weather in {city}?", []),
        ("assistant", "", [("weather", {"city": city})]),
        ("tool", "sunny", []),
        ("assistant", f"It is sunny in {city}.", []),
    ]


@pytest.mark.parametrize("name", [*LOGS, "openai-console.json", "pydantic-ai-otlp.jsonl"])
def test_the_same_agent_gives_the_same_rows_however_it_was_recorded(name):
    rows = load_traces(RECORDED / name)[:2]
    assert list(map(transcript, rows)) == [expected("Lima"), expected("Oslo")]
    for row in rows:
        calls = row.get_calls()
        assert [call.parent for call in calls] == ([None, None, 0] if "pydantic" in name else [None, 0])
        assert row.execution_metadata.usage.total_tokens == 9 * len(calls)
        assert {call.model for call in calls} == {"scripted"}
        assert row.messages[3].tool_call_id == row.messages[2].tool_calls[0].id
        if "console" not in name:  # That instrumentation records no tools.
            assert row.tools[0]["function"]["parameters"]["required"] == ["city"]


def test_traces_are_scored_as_they_are_and_a_failed_one_is_no_zero():
    rows = load_traces(RECORDED / "openai-console.json")
    result = run_one(lambda row: "Lima" in row.get_answer(), rows, max_unscored=0.5)
    assert (result.summary.score, result.summary.errors, result.summary.usage_by_role["policy"].calls) == (0.5, 1, 4)
    assert list(result.summary.causes) == ["The logged request failed: Error code: 400 - No such city."]
    assert 0 < stored_rows(result)[0].get_calls()[1].duration_seconds < 60


@pytest.mark.parametrize("fails_first", [False, True])
def test_a_last_answer_that_was_asked_for_without_tools_is_the_answer(write, fails_first):
    records = [record for record in lines("chat-log.jsonl") if "Lima" in json.dumps(record)]
    last = records.pop()
    failed = [{"request": dict(last["request"]), "error": "overloaded"}] * fails_first
    del last["request"]["tools"]

    (row,) = load_traces(write([*records, *failed, last]))

    assert transcript(row) == expected("Lima")


def test_as_a_dataset_a_trace_holds_only_what_was_asked(model_server):
    rows = load_traces(RECORDED / "pydantic-ai-otlp.jsonl", inputs_only=True)
    assert [row.input_metadata.dataset_info["logged_answer"] for row in rows] == [
        expected(c)[-1][1] for c in ("Lima", "Oslo")
    ]
    run_one(lambda row: 1, rows[:1], model_server)
    (request,) = model_server.requests
    assert [message["content"] for message in request["messages"]] == ["Be brief.", "Weather in Lima?"]
    assert request["tools"][0]["function"]["name"] == "weather"


@pytest.mark.parametrize("name", LOGS)
def test_interleaved_and_equal_conversations_and_retries_are_told_apart(name, write):
    lima, lima_end, oslo, oslo_end = lines(name)
    refused = {"request": oslo_end["request"], "response": {"type": "error", "error": {"message": "Slow down."}}}
    rows = load_traces(write([lima, oslo, lima, refused, lima_end, oslo_end, lima_end]))
    assert list(map(transcript, rows)) == [expected("Lima"), expected("Oslo"), expected("Lima")]
    assert [len(row.get_calls()) for row in rows] == [2, 2, 2]
    (failed,) = load_traces(write([oslo, refused]))
    assert failed.get_unscored_cause() == "The logged request failed: Slow down."


def test_a_log_may_name_its_episodes_and_keep_bodies_as_text(write):
    records = [
        {"session_id": "s", "request": {"body": json.dumps(line["request"])}, "response": json.dumps(line["response"])}
        for line in lines("chat-log.jsonl")
    ]
    (row,) = load_traces(write(records))
    assert (row.input_metadata.row_id, len(row.get_calls())) == ("s", 4)


def test_a_request_for_a_title_is_not_the_main_conversation(write):
    first, second, *_ = lines("chat-log.jsonl")
    title = second | {"request": {"model": "small", "messages": [{"role": "user", "content": "Give it a title."}]}}
    (row,) = load_traces(write([line | {"trace_id": "t"} for line in (first, second, title)]))
    assert (transcript(row), len(row.get_calls())) == (expected("Lima"), 3)


def test_a_response_that_is_continued_by_its_id_brings_its_history(write):
    first, second, *_ = lines("responses-log.jsonl")
    second["request"] |= {"previous_response_id": "r1", "input": second["request"]["input"][-1:]}
    assert list(map(transcript, load_traces(write([first, second])))) == [expected("Lima")]
    with pytest.raises(DatasetError, match="line 1: it continues the response 'r1'"):
        load_traces(write([second]))


@pytest.mark.parametrize(("name", "url"), list(zip(LOGS, ["/v1/chat/completions", "/v1/responses", None], strict=True)))
def test_a_batchs_files_are_joined_by_custom_id(name, url, write):
    logged = dict(zip("abcd", lines(name), strict=True))
    if url:
        asked = [{"custom_id": key, "method": "POST", "url": url, "body": v["request"]} for key, v in logged.items()]
        results = [
            {"custom_id": key, "response": {"status_code": 200, "body": logged[key]["response"]}} for key in "db"
        ]
        results.append({"custom_id": "a", "response": None, "error": {"code": "batch_expired", "message": "expired"}})
    else:
        asked = [{"custom_id": key, "params": line["request"]} for key, line in logged.items()]
        results = [
            {"custom_id": key, "result": {"type": "succeeded", "message": logged[key]["response"]}} for key in "db"
        ]
        results.append({"custom_id": "a", "result": {"type": "expired"}})
    files = write(results, "output.jsonl"), write(asked, "input.jsonl")
    a, b, c, d = load_traces(*files)
    assert (b.input_metadata.row_id, transcript(b), transcript(d)) == ("b", expected("Lima"), expected("Oslo"))
    assert a.get_unscored_cause().endswith("expired")
    assert c.get_unscored_cause().endswith("no result for it")
    with pytest.raises(DatasetError, match="input file too"):
        load_traces(files[0])


def test_a_call_with_two_spans_or_in_two_files_counts_once(write):
    first, second, *_ = lines("openai-console.json")
    inner = second | {"context": second["context"] | {"span_id": "0x1"}, "parent_id": second["context"]["span_id"]}
    (row,) = load_traces(write([inner, second], "a.jsonl"), write([second, first], "b.jsonl"))
    assert (transcript(row), len(row.get_calls())) == (expected("Lima"), 2)


@pytest.mark.parametrize(
    ("attributes", "problem"),
    [
        ({"gen_ai.output.messages": None}, "line 1: span .*CAPTURE_MESSAGE"),
        ({"gen_ai.input.messages": '[{"role":"us'}, "line 1: gen_ai.input.messages .*LENGTH_LIMIT"),
        ({"gen_ai.input.messages": "[7]"}, "line 1: the record does not have the shape"),
        ({"gen_ai.operation.name": "embeddings"}, "no model call was found"),
    ],
)
def test_a_span_that_cannot_be_read_is_refused_with_its_cause(attributes, problem, write):
    span = lines("openai-console.json")[0]
    with pytest.raises(DatasetError, match=problem):
        load_traces(write([span | {"attributes": span["attributes"] | attributes}]))


def test_another_kind_of_file_is_refused(write):
    with pytest.raises(DatasetError, match="Its keys are: question, answer"):
        load_traces(write([{"question": "1+1", "answer": "2"}]))
