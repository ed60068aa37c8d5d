"""Run by test_real_litellm.py, in the environment that has LiteLLM. Every request goes to a scripted server."""

import asyncio

import pytest

from eval_protocol import exceptions
from eval_protocol.actions import ChoiceFormat
from eval_protocol.policies import create_policy
from eval_protocol.policies._cost import listed_prices
from tests.policies.asking import ADD_TOOL, ask, delta, stream
from tests.support.model_server import completion, failure

KEY = "sk-litellm-0123456789abcdef"


@pytest.fixture
def params(model_server):
    return {"model": "sambanova/scripted", "base_url": model_server.url, "api_key": KEY}


def test_a_reply_with_reasoning_and_a_call(model_server, params):
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    model_server.script = lambda _: completion(None, reasoning_content="hm", tool_calls=[call])
    turn = asyncio.run(ask(params | {"temperature": 0.25, "model": "litellm/openai/scripted"}, "\ud83d", [ADD_TOOL]))
    assert (turn.message.reasoning_content, turn.message.tool_calls[0].function.arguments) == ("hm", '{"a": 1}')
    assert (turn.usage.total_tokens, turn.cost) == (9, None)
    [sent] = model_server.requests
    assert (sent["model"], sent["temperature"], sent["messages"][0]["content"]) == ("scripted", 0.25, "\ufffd")
    assert model_server.headers[0]["authorization"] == f"Bearer {KEY}"


def test_a_stream(model_server, params):
    model_server.script = lambda _: stream(delta(content="a"), delta(content="b"), delta("length"), "[DONE]")
    turn = asyncio.run(ask(params | {"stream": True}))
    assert (turn.message.content, turn.finish_reason) == ("ab", "length")


def test_a_stream_that_is_cut_off(model_server, params):
    model_server.script = lambda _: stream(delta(content="a"))
    with pytest.raises(exceptions.UnavailableError):
        asyncio.run(ask(params | {"stream": True}))


def test_a_reply_without_usage_has_no_cost(model_server, params):
    model_server.script = lambda _: completion("3", usage=None)
    turn = asyncio.run(ask(params | {"input_cost_per_token": 1, "output_cost_per_token": 1}))
    assert (turn.usage, turn.cost) == (None, None)


def test_a_constraint(model_server, params):
    model_server.script = lambda _: '{"reply": "up"}'
    assert asyncio.run(ask(params, constraint=ChoiceFormat(["up"]).constraint)).message.content == "up"
    assert model_server.requests[0]["response_format"]["type"] == "json_schema"


@pytest.mark.parametrize(
    ("reply", "kind", "permanent"),
    [
        (lambda: failure(401, f"Bad key {KEY}"), exceptions.UnauthenticatedError, True),
        (lambda: failure(404), exceptions.NotFoundError, True),
        (lambda: failure(400, "This model's maximum context length is 8"), exceptions.ContextLengthError, True),
        (lambda: failure(429, Retry_After="7"), exceptions.ResourceExhaustedError, False),
        (lambda: failure(500), exceptions.UnavailableError, False),
        (lambda: {"choices": []}, exceptions.UnavailableError, False),
    ],
)
def test_failures_are_mapped_and_tried_once(model_server, params, reply, kind, permanent):
    model_server.script = lambda _: reply()
    with pytest.raises(kind) as caught:
        asyncio.run(ask(params | {"model": "litellm/openai/scripted"}))
    assert caught.value.permanent is permanent
    assert caught.value.retry_after == (7 if kind is exceptions.ResourceExhaustedError else None)
    assert KEY not in str(caught.value)
    assert len(model_server.requests) == 1


def test_no_answer(model_server, params, dead_url):
    model_server.script = lambda _: asyncio.sleep(60)
    with pytest.raises(exceptions.DeadlineExceededError):
        asyncio.run(ask(params | {"timeout": 0.2}))
    with pytest.raises(exceptions.UnreachableError):
        asyncio.run(ask(params | {"base_url": dead_url}))


def test_the_providers_key_does_not_go_to_another_address(model_server, monkeypatch):
    monkeypatch.setenv("SAMBANOVA_API_KEY", KEY)
    asyncio.run(ask({"model": "sambanova/scripted", "base_url": model_server.url}))
    assert KEY not in str(model_server.headers)


def test_refusals(params):
    with pytest.raises(exceptions.ConfigurationError, match="hf/NoSuchProvider/model"):
        create_policy(params | {"model": "NoSuchProvider/model"})
    with pytest.raises(exceptions.ConfigurationError, match="proxy"):
        create_policy(params | {"proxy": params["base_url"]})
    with pytest.raises(exceptions.ConfigurationError, match="logit_bias"):
        asyncio.run(ask(params | {"logit_bias": {"1": 1}}))


def test_the_price_table_is_read():
    assert 0 < listed_prices("openai", "gpt-4o")["input_cost_per_token"] < 0.001
    assert listed_prices("groq", "gpt-4o") == {}
