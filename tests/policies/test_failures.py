import asyncio
import time
import traceback
from email.utils import formatdate

import httpx
import pytest
from aiohttp import web

from eval_protocol import exceptions
from eval_protocol.rollouts import BackoffConfig, ExceptionHandlerConfig
from eval_protocol.rollouts._retry import with_retries
from tests.policies.asking import ask, delta, event_bytes, stream
from tests.support.model_server import ModelServer, completion, failure

KEY = "sk-failures-0123456789"
TWO_QUICK_TRIES = ExceptionHandlerConfig(backoff_config=BackoffConfig(base_delay=0, max_tries=2))


@pytest.fixture(params=["aiohttp", "httpx"])
async def params(request, model_server):
    if request.param == "aiohttp":
        yield model_server.params(api_key=KEY)
    else:
        async with httpx.AsyncClient(follow_redirects=True, verify=False) as client:
            yield model_server.params(api_key=KEY, http_client=client)


async def broken_off():
    yield b'{"choices": ['
    raise ConnectionResetError


async def endless(chunk, pause=0.0):
    while True:
        yield chunk
        await asyncio.sleep(pause)


PERMANENT = [
    (lambda: failure(400, "temperature is too high"), exceptions.InvalidArgumentError, "temperature is too high"),
    (lambda: failure(401, f"Bad key {KEY}"), exceptions.UnauthenticatedError, r"(?s)\[redacted\].*came from api_key"),
    (lambda: failure(401, "x" * 490 + KEY), exceptions.UnauthenticatedError, r"x\[redacted\]"),
    (lambda: failure(403), exceptions.PermissionDeniedError, "denied access"),
    (lambda: failure(404, "no model \x1b[2J"), exceptions.NotFoundError, r"(?s)no model \ufffd.*base_url"),
    (lambda: web.json_response([{"detail": [{"loc": "seed"}]}], status=422), exceptions.InvalidArgumentError, "seed"),
    (lambda: failure(429, "insufficient_quota"), exceptions.PermissionDeniedError, "no credit"),
    (lambda: failure(400, "This model's maximum context length is 8"), exceptions.ContextLengthError, "is 8"),
    (lambda: failure(400, "request exceeds the available context size"), exceptions.ContextLengthError, "context"),
    (lambda: failure(400, "prompt is too long: 9 > 8"), exceptions.ContextLengthError, "9 > 8"),
    (lambda: {"error": {"code": 402, "message": "pay"}}, exceptions.PermissionDeniedError, "pay"),
    (lambda: completion("", finish_reason="content_filter"), exceptions.FailedPreconditionError, "content filter"),
]
TRANSIENT = [
    (lambda: failure(408), exceptions.DeadlineExceededError, "408"),
    (lambda: failure(429, "tokens per minute"), exceptions.ResourceExhaustedError, "tokens per minute"),
    (lambda: failure(500), exceptions.UnavailableError, "500"),
    (lambda: web.Response(status=502, text="<h1>Bad Gateway</h1>"), exceptions.UnavailableError, ": Bad Gateway$"),
    (lambda: web.Response(status=503, body=endless(b"x" * 9999)), exceptions.UnavailableError, "x…"),
    (lambda: web.Response(text="<p>Log in</p>"), exceptions.UnavailableError, "other than a JSON object.*Log in"),
    (lambda: web.Response(body=broken_off()), exceptions.UnavailableError, "broke before"),
    (lambda: {"choices": []}, exceptions.UnavailableError, "no choices"),
    (lambda: {"choices": [{"text": "3"}]}, exceptions.UnavailableError, "not a chat completion"),
    (lambda: completion(None, finish_reason=None), exceptions.UnavailableError, "empty reply"),
    (lambda: completion("3", finish_reason="abort"), exceptions.UnavailableError, "gave up"),
    (lambda: stream(delta(content="1")), exceptions.UnavailableError, "before the reply was finished"),
    (lambda: stream(delta(content="1"), {"error": "boom"}, "[DONE]"), exceptions.UnavailableError, "boom"),
]


@pytest.mark.parametrize(
    ("reply", "kind", "message", "tries"), [(*case, 1) for case in PERMANENT] + [(*case, 2) for case in TRANSIENT]
)
async def test_a_failure_names_its_cause_and_is_retried_only_if_it_may_pass(
    model_server, params, reply, kind, message, tries
):
    model_server.script = lambda _: reply()
    with pytest.raises(kind, match=message) as caught:
        await with_retries(lambda: ask(params), TWO_QUICK_TRIES)
    assert len(model_server.requests) == tries
    assert KEY[:10] not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"Retry_After": "7"}, 7), ({"Retry_After": "7", "retry_after_ms": "250"}, 0.25), ({"Retry_After": "-1"}, None)],
)
async def test_retry_after(model_server, params, headers, seconds):
    model_server.script = lambda _: failure(429, **headers)
    with pytest.raises(exceptions.ResourceExhaustedError) as caught:
        await ask(params)
    assert caught.value.retry_after == seconds


async def test_retry_after_as_a_date(model_server):
    model_server.script = lambda _: failure(503, Retry_After=formatdate(time.time() + 300, usegmt=True))
    with pytest.raises(exceptions.UnavailableError) as caught:
        await ask(model_server.params())
    assert 200 < caught.value.retry_after <= 300


async def test_a_dead_address_is_named_without_its_credentials(params, dead_url):
    with pytest.raises(exceptions.UnreachableError, match="server is running") as caught:
        await ask(params | {"base_url": f"{dead_url}?key=in-the-query"})
    assert f"{dead_url}/chat/completions?key=[redacted]" in str(caught.value)
    assert not caught.value.permanent
    assert f"Bearer {KEY[:5]}" not in str(caught.getrepr(funcargs=True, truncate_args=False, chain=False))


async def test_a_redirect_is_not_followed(model_server, params):
    with ModelServer() as other:
        model_server.script = lambda _: failure(307, Location=f"{other.url}/chat/completions")
        with pytest.raises(exceptions.FailedPreconditionError, match=other.url):
            await ask(params)
    assert other.requests == []


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
async def test_the_timeout_covers_a_reply_that_keeps_trickling(model_server, params, kind):
    model_server.script = lambda _: web.Response(body=endless(event_bytes(delta(content="a")), 0.01), content_type=kind)
    with pytest.raises(exceptions.DeadlineExceededError, match=r"0\.1 s"):
        await ask(params | {"timeout": 0.1})


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
async def test_a_reply_without_end_is_given_up_at_a_size(model_server, params, kind):
    model_server.script = lambda _: web.Response(body=endless(b"x" * 2**20), content_type=kind)
    with pytest.raises(exceptions.DataLossError, match="over 50,000,000 bytes"):
        await ask(params)


async def test_a_reply_that_declares_100_mb_is_not_read(model_server, params):
    declared = {"Content-Length": str(10**8)}
    model_server.script = lambda _: web.Response(body=endless(b" ", 60), headers=declared)
    with pytest.raises(exceptions.DataLossError, match="max_response_bytes"):
        await ask(params | {"timeout": 20})


async def test_a_parameter_that_is_not_json(model_server):
    with pytest.raises(exceptions.InvalidArgumentError, match="JSON"):
        await ask(model_server.params(stop=object()))
