"""Run by test_real_litellm.py, in the environment that has LiteLLM. Every request goes to a scripted server."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from eval_protocol import exceptions
from eval_protocol.actions import ChoiceFormat
from eval_protocol.models import Message
from eval_protocol.policies import create_policy
from eval_protocol.policies._prices import litellm_prices
from tests.policies.asking import ADD_TOOL, ask, delta, stream, user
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
    assert 0 < litellm_prices("openai", "gpt-4o")[0].prices["input"][0][1] < 0.001
    assert not litellm_prices("groq", "gpt-4o")


SIGNED = [
    {"type": "thinking", "thinking": "Add them.", "signature": "c2lnbmVk"},
    {"type": "redacted_thinking", "data": "aGlkZGVu"},
]
USE = {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {}}


def anthropic_reply(request):
    usage = {"input_tokens": 9, "output_tokens": 3}
    whole = {"id": "m", "type": "message", "role": "assistant", "model": request["model"], "usage": usage}
    if not request.get("stream"):
        return whole | {"content": [*SIGNED, USE], "stop_reason": "tool_use"}
    thoughts = [{"type": "thinking_delta", "thinking": words} for words in ("Add ", "them.")]
    blocks = [
        ({"type": "thinking", "thinking": ""}, [*thoughts, {"type": "signature_delta", "signature": "c2lnbmVk"}]),
        (SIGNED[1], []),
        (USE, [{"type": "input_json_delta", "partial_json": "{}"}]),
    ]
    events = [{"type": "message_start", "message": whole | {"content": []}}]
    for index, (block, pieces) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": piece} for piece in pieces]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage}
    return stream(*events, ending, {"type": "message_stop"})


@pytest.mark.parametrize("streamed", [False, True])
def test_signed_thinking_goes_back_to_anthropic_alone(model_server, params, streamed, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")  # Or it fetches them from the internet.
    history, sent = asyncio.run(two_turns_with_anthropic(params | {"stream": streamed}))
    assert (history[1].content, history[1].reasoning_content) == ("", "Add them.")
    assert sent[1]["messages"][1]["content"] == [*SIGNED, USE]
    asyncio.run(create_policy(params).complete(history))
    assert model_server.requests[0]["messages"][1].keys() <= {"role", "content", "tool_calls"}


async def two_turns_with_anthropic(params):
    sent = []

    async def answer(request):
        sent.append(await request.json())
        reply = anthropic_reply(sent[-1])
        return web.json_response(reply) if isinstance(reply, dict) else reply

    app = web.Application()
    app.router.add_post("/v1/messages", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        claude = {"model": "litellm/anthropic/claude-haiku-4-5", "base_url": str(server.make_url(""))}
        policy = create_policy(params | claude)
        turn = await policy.complete(user("1+2"), [ADD_TOOL])
        history = [*user("1+2"), turn.message, Message(role="tool", tool_call_id="toolu_1", content="3")]
        await policy.complete(history, [ADD_TOOL])
    return history, sent


@pytest.mark.parametrize("streamed", [False, True])
def test_a_plain_reply_gains_nothing(model_server, params, streamed):
    model_server.script = lambda _: stream(delta(content="3"), delta("stop"), "[DONE]") if streamed else "3"
    assert not asyncio.run(ask(params | {"stream": streamed})).message.model_extra


@pytest.mark.parametrize("streamed", [False, True])
def test_a_compatible_server_gets_back_only_fields_that_it_sent(model_server, params, streamed):
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": "{}"}}
    details = [{"type": "reasoning.encrypted", "data": "c2ln"}]
    fields = {"tool_calls": [call | {"index": 0}], "reasoning": "hm", "reasoning_details": details}
    chunks = [chunk | {"id": "r", "created": 1, "model": "m"} for chunk in (delta(**fields), delta("tool_calls"))]
    model_server.script = lambda _: stream(*chunks, "[DONE]") if streamed else completion(None, **fields)
    policy = create_policy(params | {"model": "litellm/openrouter/google/scripted", "stream": streamed})
    turn = asyncio.run(policy.complete(user("1+2"), [ADD_TOOL]))
    asyncio.run(policy.complete([*user("1+2"), turn.message, Message(role="tool", tool_call_id="c1", content="3")]))
    sent = model_server.requests[1]["messages"][1]
    assert (sent.pop("reasoning_details"), sent.pop("reasoning", None)) == (details, None if streamed else "hm")
    assert sent.keys() <= {"role", "content", "tool_calls"}


def test_the_models_that_the_manual_names_have_no_retirement_date():
    import litellm

    from tests.test_model_names import MODELS

    assert [name for name in MODELS if "deprecation_date" in litellm.model_cost[name]] == []
