import json

import pytest
from hypothesis import given

from eval_protocol._dialects import DIALECTS, encode_events
from eval_protocol.models import Message
from tests.dialects.conversations import PARAMS, QUICK, TOOLS, conversations, turns
from tests.dialects.replies import ANSWERS, EVENTS, WITH_CALLS, named_events, output_text, response
from tests.dialects.test_round_trips import ASKED, collected, every_dialect

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def official():
    from tests.dialects.official import Official  # The SDKs take seconds to import.

    return Official()


def assert_read_alike(official, api, data, *, streamed):
    dialect = DIALECTS[api]
    turn = dialect.read_reply(collected(dialect, data) if streamed else json.loads(data))
    message, usage, cache = turn.message, turn.usage, turn.usage.prompt_tokens_details
    parse = json.loads if api == "messages" else str
    calls = [(call.id, call.function.name, parse(call.function.arguments)) for call in message.tool_calls or ()]
    counts = usage.prompt_tokens, cache["cached_tokens"], cache["cache_write_tokens"], usage.completion_tokens
    ours = (
        message.text,
        message.reasoning_content,
        calls,
        (*counts, usage.completion_tokens_details["reasoning_tokens"]),
    )
    assert ours == official.read(api, data, streamed=streamed)


@QUICK
@given(conversations())
def test_requests_fit_the_types(official, messages):
    for api, dialect in DIALECTS.items():
        body = dialect.write_request(messages, TOOLS, dialect.write_params(PARAMS | {"model": "m", "stream": True}))
        assert official.takes(api, body), body


@pytest.mark.parametrize("api", WITH_CALLS)
def test_a_request_with_signed_reasoning_fits_the_types_and_a_wrong_one_does_not(official, api):
    dialect = DIALECTS[api]
    messages = [Message(role="user", content="?"), dialect.read_reply(WITH_CALLS[api]).message]
    body = dialect.write_request(messages, None, dialect.write_params({"model": "m", "max_tokens": 20}))
    assert official.takes(api, body)
    assert not official.takes(api, body | {"seed": 1})
    (body.get("input") or body["messages"][1]["content"])[1]["unknown"] = 1
    assert not official.takes(api, body)


REFUSAL = response(output_text("") | {"content": [{"type": "refusal", "refusal": "I cannot help."}]})


@pytest.mark.parametrize(("api", "body"), [*WITH_CALLS.items(), *ANSWERS.items(), ("responses", REFUSAL)])
def test_we_and_they_read_a_providers_reply_alike(official, api, body):
    official.validate_reply(api, body)
    assert_read_alike(official, api, json.dumps(body).encode(), streamed=False)
    assert_read_alike(official, api, named_events(EVENTS[api](body)), streamed=True)


@QUICK
@given(turns())
def test_we_and_they_read_our_replies_alike(official, turn):
    for api, dialect in DIALECTS.items():
        official.validate_reply(api, body := dialect.write_reply(turn, ASKED))
        assert_read_alike(official, api, json.dumps(body).encode(), streamed=False)
        assert_read_alike(official, api, encode_events(dialect.write_events(turn, ASKED)), streamed=True)


@every_dialect
def test_they_raise_our_errors(official, dialect):
    sdk = official.package(dialect.name)
    with pytest.raises(sdk.RateLimitError, match="Slow down"):
        official.read(dialect.name, json.dumps(dialect.write_error(429, "Slow down")), streamed=False, status=429)
    with pytest.raises(sdk.APIError, match="It broke"):
        official.read(dialect.name, encode_events([dialect.write_error_event(500, "It broke")]), streamed=True)
