import asyncio
import copy
import json

import pytest
from aiohttp import web
from pydantic import BaseModel

from eval_protocol import exceptions
from eval_protocol.actions import ChoiceFormat, Constraint, JsonFormat
from eval_protocol.models import Message, ToolCall
from eval_protocol.policies import create_policy
from tests.policies.asking import ADD_TOOL, ask, user
from tests.policies.short_formats import Step
from tests.support.model_server import completion, last_text

CHOICE = ChoiceFormat(["up", "down"]).constraint
STEP = JsonFormat(Step).constraint


async def test_parameters_reach_the_body_and_connection_settings_do_not(model_server):
    params = model_server.params(
        "org/name",
        temperature=0,
        reasoning_effort="low",
        top_p=None,
        extra_body={"top_k": 5},
        api_key="sk-test-key-1",
        extra_headers={"X-Team": "a"},
        timeout=5,
        drop_params=True,
    )
    before = copy.deepcopy(params)
    turn = await ask(params, "1+2", [ADD_TOOL])
    assert (turn.message.content, turn.finish_reason, turn.usage.total_tokens, turn.cost) == ("3", "stop", 9, None)
    assert model_server.requests == [
        {
            "model": "org/name",
            "messages": [{"role": "user", "content": "1+2"}],
            "tools": [ADD_TOOL],
            "temperature": 0,
            "reasoning_effort": "low",
            "top_k": 5,
        }
    ]
    assert model_server.headers[0]["authorization"] == "Bearer sk-test-key-1"
    assert model_server.headers[0]["x-team"] == "a"
    assert params == before


async def test_512_requests_are_in_flight_at_once_and_each_gets_its_own_reply(model_server):
    everyone = asyncio.Barrier(512)

    async def echo_when_all_have_come(request):
        await everyone.wait()
        return last_text(request)

    model_server.script = echo_when_all_have_come
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))  # Both ends of each socket are in this process.
    policy = create_policy(model_server.params(timeout=60))
    turns = await asyncio.gather(*(policy.complete(user(str(i))) for i in range(512)))
    assert [turn.message.content for turn in turns] == [str(i) for i in range(512)]


async def test_the_history_that_is_sent_is_valid_and_the_messages_keep_their_text(model_server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    call = ToolCall(id="c1", function={"name": "add", "arguments": '{"a": '})
    history = [
        Message(role="user", content=[{"type": "text", "text": "😀"}, image]),
        Message(role="assistant", content=None, reasoning_content="hm", tool_calls=[call], weight=1),
        Message(role="tool", tool_call_id="c1", content="half \ud83d and \x00"),
        Message(role="assistant", content=None, tool_calls=[]),
    ]
    before = copy.deepcopy(history)
    await create_policy(model_server.params()).complete(history)
    mended = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    assert model_server.requests[0]["messages"] == [
        {"role": "user", "content": [{"type": "text", "text": "😀"}, image]},
        {"role": "assistant", "tool_calls": [mended]},
        {"role": "tool", "tool_call_id": "c1", "content": "half \ufffd and \x00"},
        {"role": "assistant", "content": ""},
    ]
    assert history == before
    await create_policy(model_server.params() | {"model": "deepseek/x"}).complete(history)
    assert model_server.requests[1]["messages"][1]["reasoning_content"] == "hm"


@pytest.mark.parametrize(
    ("reply", "content", "reasoning", "finish_reason"),
    [
        (completion(None, reasoning_content="hm", finish_reason="length"), "", "hm", "length"),
        (completion("4", reasoning="hm"), "4", "hm", "stop"),
        (completion("<think>5? no</think>\n\n4"), "<think>5? no</think>\n\n4", None, "stop"),
        (completion("<think>maybe 4", finish_reason="MAX_TOKENS"), "<think>maybe 4", None, "length"),
        (completion("Write <think> first"), "Write <think> first", None, "stop"),
        (completion([{"thinking": [{"text": "hm"}]}, {"type": "text", "text": "4"}]), "4", "hm", "stop"),
        (completion(None, refusal="No."), "No.", None, "stop"),
        (completion("4 \ud83d\x00", finish_reason=None), "4 \ud83d\x00", None, None),
    ],
)
async def test_the_answer_and_the_reasoning_are_told_apart(model_server, reply, content, reasoning, finish_reason):
    model_server.script = lambda _: reply
    turn = await ask(model_server.params())
    assert (turn.message.content, turn.message.reasoning_content) == (content, reasoning)
    assert turn.finish_reason == finish_reason
    assert Message.from_json(turn.message.to_json()) == turn.message


async def test_tool_calls_keep_their_raw_arguments_and_signatures(model_server):
    calls = [
        {"id": "c1", "type": "function", "index": 0, "function": {"name": "add", "arguments": '{"a'}, "signature": "s"},
        {"id": None, "function": {"name": "add", "arguments": {"a": 1}}},
        {"id": "c3", "function": {"name": "wait", "arguments": ""}},
    ]
    model_server.script = lambda _: completion(None, tool_calls=calls, finish_reason="tool_calls")
    first, second, third = (await ask(model_server.params())).message.tool_calls
    assert [call.function.arguments for call in (first, second, third)] == ['{"a', '{"a": 1}', "{}"]
    assert first.model_extra == {"signature": "s"}
    assert second.id


async def test_logprobs_are_kept_and_their_absence_is_an_error(model_server):
    with pytest.raises(exceptions.ConfigurationError, match="ignored logprobs"):
        await ask(model_server.params(logprobs=True))
    reply = completion("3")
    logprobs = reply["choices"][0]["logprobs"] = {"content": [{"token": "3", "logprob": -0.5}]}
    model_server.script = lambda _: reply
    assert (await ask(model_server.params(logprobs=True))).message.logprobs == logprobs


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n": 2}, "n=2 .* num_runs"),
        ({"extra_body": {"n": 4}}, "n=4"),
        ({"extra_body": "x"}, "extra_body"),
        ({"num_retries": 3}, "num_retries"),
        ({"mock_response": "x"}, "mock_response"),
        ({"timeout": "soon"}, "timeout"),
        ({"api_base": "http://127.0.0.1:1"}, "base_url and api_base"),
        ({"base_url": "localhost:8000"}, "not a URL"),
        ({"base_url": "http://localhost:port"}, "not a URL"),
        ({"input_cost_per_token": 1}, "output_cost_per_token"),
        ({"extra_headers": ["a"]}, "extra_headers"),
        ({"api_key": "two\nlines-of-key"}, "'authorization' header holds a line break"),
        ({"model": None}, "needs a model"),
        ({"model": "openai/"}, "needs a model"),
        ({"model": "Qwen/Qwen3-8B"}, "hf/Qwen/Qwen3-8B.*pip install litellm"),
        ({"model": "vllm/x", "extra_body": {"guided_regex": "a"}}, "guided_regex"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(model_server, params, message):
    with pytest.raises(exceptions.ConfigurationError, match=message):
        create_policy(model_server.params() | params)


async def test_constraints_travel_as_response_format(model_server):
    model_server.script = lambda _: '{"reply": "up"}'
    assert (await ask(model_server.params(), constraint=CHOICE)).message.content == "up"
    model_server.script = lambda _: '{"direction": "up", "run": true}'
    await ask(model_server.params(), constraint=STEP)
    await ask(model_server.params(), constraint=Constraint(json_schema={"type": "object"}))
    regex, closed, loose = (request["response_format"]["json_schema"] for request in model_server.requests)
    assert regex["schema"]["properties"]["reply"]["pattern"] == "^(?:up|down)$"
    assert (closed["schema"], closed["strict"], loose["strict"]) == (STEP.json_schema, True, False)


@pytest.mark.parametrize(
    ("prefix", "constraint", "text", "finish_reason", "kept"),
    [
        ("openai", CHOICE, "Hello!", "stop", None),
        ("openai", CHOICE, "Hello", "length", None),
        ("openai", CHOICE, '{"reply": "left"}', "stop", None),
        ("openai", CHOICE, '{"reply": "do', "length", "do"),
        ("openai", CHOICE, '{ "rep', "length", ""),
        ("openai", STEP, '{"direction": "left", "run": true}', "stop", None),
        ("openai", STEP, "Sure", "length", None),
        ("openai", STEP, '{"dir', "length", '{"dir'),
        ("vllm", CHOICE, "up it is", "stop", None),
        ("vllm", CHOICE, "Hel", "length", None),
        ("vllm", Constraint(regex="<think>.+</think>up"), "<think>a</think>up", "stop", "<think>a</think>up"),
        ("vllm", CHOICE, "do", "length", "do"),
    ],
)
async def test_an_ignored_constraint_is_an_error(model_server, prefix, constraint, text, finish_reason, kept):
    model_server.script = lambda _: completion(text, finish_reason=finish_reason)
    asking = ask(model_server.params() | {"model": f"{prefix}/x"}, constraint=constraint)
    if kept is None:
        with pytest.raises(exceptions.ConfigurationError, match="ignored the constraint"):
            await asking
    else:
        assert (await asking).message.content == kept


async def test_one_slip_by_a_server_that_has_obeyed_does_not_stop_the_run(model_server):
    model_server.script = last_text
    policy = create_policy(model_server.params())
    await policy.complete(user('{"reply": "up"}'), constraint=CHOICE)
    with pytest.raises(exceptions.ResponseQualityError):
        await policy.complete(user("sideways"), constraint=CHOICE)


async def test_the_users_response_format_is_sent_and_checked(model_server):
    class Answer(BaseModel):
        value: int

    model_server.script = last_text
    params = model_server.params(response_format=Answer)
    await ask(params, '{"value": 1}')
    assert model_server.requests[0]["response_format"]["json_schema"]["schema"] == Answer.model_json_schema()
    with pytest.raises(exceptions.FailedPreconditionError, match=r"ignored response_format.*Hello"):
        await ask(params, "Hello")
    with pytest.raises(exceptions.ConfigurationError, match="Keep one"):
        await ask(params, constraint=CHOICE)


def vllm_reply(**changes):
    reply = completion("hi", usage=(3, 2)) | {"prompt_token_ids": changes.pop("prompt", [1, 2, 3])}
    numbers = changes.pop("logprobs", [-0.5, -0.25])
    logprobs = numbers and {"content": [{"logprob": number} for number in numbers]}
    reply["choices"][0] |= {"token_ids": [4, 5], "logprobs": logprobs} | changes
    return web.Response(text=json.dumps(reply))


async def test_vllm_keeps_the_exact_ids(model_server):
    model_server.script = lambda _: vllm_reply()
    turn = await ask(model_server.params() | {"model": "hosted_vllm/x"})
    assert turn.tokens.model_dump() == {"prompt_ids": [1, 2, 3], "completion_ids": [4, 5], "logprobs": [-0.5, -0.25]}
    assert (turn.token_error, turn.message.logprobs) == (None, None)
    turn = await ask(model_server.params(return_token_ids=False, logprobs=False) | {"model": "vllm/x"})
    assert (turn.tokens, turn.token_error) == (None, None)
    assert [(sent["return_token_ids"], sent["logprobs"]) for sent in model_server.requests] == [
        (True,) * 2,
        (False,) * 2,
    ]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"token_ids": None}, "no completion token ids"),
        ({"token_ids": [4]}, "counts 2 completion tokens, but it returned 1"),
        ({"prompt": None}, "no prompt token ids"),
        ({"prompt": [1]}, "counts 3 prompt tokens"),
        ({"logprobs": None}, "no logprobs"),
        ({"logprobs": [-1.0]}, "1 logprobs for 2"),
        ({"logprobs": [-1.0, float("nan")]}, "not a finite number"),
    ],
)
async def test_ids_that_do_not_add_up_leave_the_answer_but_not_the_tokens(model_server, changes, problem):
    model_server.script = lambda _: vllm_reply(**changes)
    turn = await ask(model_server.params() | {"model": "vllm/x"})
    assert (turn.message.content, turn.tokens) == ("hi", None)
    assert problem in turn.token_error
