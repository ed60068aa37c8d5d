"""Which dialect a request is in, and what is learned from a refusal."""

import dataclasses
import json

import pytest
from aiohttp import web

from eval_protocol import AgentRolloutProcessor, OpenEnvRolloutProcessor, exceptions
from eval_protocol.actions import Constraint
from eval_protocol.models import Message
from eval_protocol.policies import create_policy, with_defaults
from eval_protocol.policies._providers import PROVIDERS
from tests.dialects import replies
from tests.dialects.conversations import SCHEMA
from tests.dialects.replies import ANSWERS, EVENTS, WITH_CALLS, message, named_events, response
from tests.policies.asking import ADD_TOOL, ask, refused, user
from tests.support.evals import question, run_one
from tests.support.model_server import completion, failure

KEY = "made-up-key-0123456789"
NATIVE = {"responses": "openai/gpt-6-luna", "messages": "anthropic/claude-haiku-5-5"}
both = pytest.mark.parametrize("api", NATIVE)


def answer(server):
    return ANSWERS.get(server.paths[-1]) or completion("120 é😀")


def events(*sent):
    return web.Response(body=named_events(sent), content_type="text/event-stream")


@pytest.fixture
def server(model_server):
    model_server.script = lambda _: answer(model_server)
    return model_server


@pytest.fixture
def home(server, monkeypatch):
    """The scripted server as OpenAI's and Anthropic's own host."""
    for prefix in ("openai", "anthropic"):
        monkeypatch.setitem(PROVIDERS, prefix, dataclasses.replace(PROVIDERS[prefix], url=server.url))
        monkeypatch.setenv(PROVIDERS[prefix].key_variables[0], KEY)
    return server


@both
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_tool_loop_keeps_its_reasoning_at_the_providers_own_host(home, api, streamed):
    script = iter([WITH_CALLS[api], ANSWERS[api]])
    home.script = lambda _: events(*EVENTS[api](next(script))) if streamed else next(script)
    policy, messages = create_policy({"model": NATIVE[api], "stream": streamed}), user("How many?")
    first = await policy.complete(messages, [ADD_TOOL])
    results = [Message(role="tool", tool_call_id=call.id, content="120") for call in first.message.tool_calls]
    second = await policy.complete([*messages, first.message, *results], [ADD_TOOL])
    assert (first.finish_reason, second.finish_reason, second.message.text) == ("tool_calls", "stop", "120 é😀")
    assert (home.paths, second.message.model_extra, first.usage.prompt_tokens) == ([api, api], {}, 100)
    sent, headers = home.requests[1], home.headers[1]
    if api == "responses":
        assert (sent["input"][1:-2], sent["store"]) == (WITH_CALLS[api]["output"], False)
    else:
        assert (sent["messages"][1]["content"], sent["cache_control"]) == (
            WITH_CALLS[api]["content"],
            {"type": "ephemeral"},
        )
        assert (headers["x-api-key"], headers["anthropic-version"], headers.get("authorization")) == (
            KEY,
            "2023-06-01",
            None,
        )
        assert first.usage.prompt_tokens_details["cache_write_1h_tokens"] == 20


@both
@pytest.mark.filterwarnings("ignore:.*ignores logit_bias")
@pytest.mark.parametrize(
    "more", [{"logit_bias": {"1": 1}}, {"stop": "."}, {"extra_body": {"top_p": 1}}, {"api": "chat"}]
)
async def test_what_does_not_carry_over_keeps_chat(home, api, more):
    await ask({"model": NATIVE[api], "max_tokens": 20, **more})
    assert home.paths == ["chat/completions"]
    assert home.requests[0]["max_completion_tokens" if api == "responses" else "max_tokens"] == 20


async def test_a_limit_that_responses_refuses_keeps_chat(home):
    await ask({"model": NATIVE["responses"], "max_tokens": 1})
    assert home.paths == ["chat/completions"]


async def test_a_parameter_that_anthropic_ignores_gets_a_warning(home):
    with pytest.warns(UserWarning, match="ignores seed"):
        await ask({"model": NATIVE["messages"], "seed": 1})


def test_a_chosen_api_refuses_by_name(server):
    for more, word in [
        ({"api": "responses", "seed": 1}, "seed"),
        ({"api": "completions"}, "chat, responses, messages"),
    ]:
        with pytest.raises(exceptions.ConfigurationError, match=word):
            create_policy(server.params(**more))


async def test_another_address_gets_chat_until_it_asks_for_responses(server, monkeypatch):
    def openai(request):
        chat_with_tools = "messages" in request and "tools" in request
        return refused("To use function tools, use /v1/responses.") if chat_with_tools else answer(server)

    server.script = openai
    for name, value in {"BASE_URL": server.url, "API_KEY": KEY, "ORG_ID": "org-1", "PROJECT_ID": "proj_1"}.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    policy = create_policy({"model": NATIVE["responses"]})
    for tools in (None, [ADD_TOOL], [ADD_TOOL]):
        await policy.complete(user("?"), tools)
    assert server.paths == ["chat/completions", "chat/completions", "responses", "responses"]
    assert (server.headers[-1]["openai-organization"], server.headers[-1]["openai-project"]) == ("org-1", "proj_1")
    with pytest.raises(exceptions.InvalidArgumentError, match=r"Responses was not tried.*seed"):
        await ask({"model": NATIVE["responses"], "seed": 1, "api_key": "another"}, tools=[ADD_TOOL])
    assert "openai-organization" not in server.headers[-1]


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
async def test_a_gateways_key_goes_to_the_gateway(server, monkeypatch, variable):
    server.script = lambda _: answer(server) if server.paths[-1] == "messages" else failure(404)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    monkeypatch.setenv(variable, KEY)
    await ask({"model": NATIVE["messages"]}, tools=[ADD_TOOL])
    assert (server.paths, server.headers[1]["authorization"]) == (["chat/completions", "messages"], f"Bearer {KEY}")
    assert ("x-api-key" in server.headers[1]) == (variable == "ANTHROPIC_API_KEY")


@both
async def test_what_only_chat_carries_still_works_with_a_warning(home, api):
    policy = create_policy({"model": NATIVE[api]})
    with pytest.warns(UserWarning, match="went to Chat Completions.*'Ada'"):
        await policy.complete([Message(role="user", name="Ada", content="?")])
    await policy.complete(user("?"))
    assert home.paths == ["chat/completions", api]
    home.script = lambda _: refused("Not with this model.") if home.paths[-1] == api else answer(home)
    policy = create_policy({"model": NATIVE[api]})
    with pytest.warns(UserWarning, match="Not with this model"):
        await policy.complete(user("?"))
    await policy.complete(user("?"))
    assert home.paths[2:] == [api, "chat/completions", "chat/completions"]


@pytest.mark.parametrize(
    ("params", "content", "reply"),
    [
        ({"model": NATIVE["responses"], "api": "responses"}, "?", refused),
        ({"model": NATIVE["responses"]}, "?", lambda words: refused(words, code="bio_policy")),
        ({"model": NATIVE["messages"]}, [{"type": "file", "file": {"file_id": "f"}}], refused),
    ],
    ids=["chosen", "forbidden", "chat would not read the file"],
)
async def test_some_refusals_are_final(home, params, content, reply):
    home.script = lambda _: reply("No.")
    with pytest.raises(exceptions.InvalidArgumentError):
        await create_policy(params).complete([Message(role="user", content=content)])
    assert len(home.paths) == 1


@pytest.mark.parametrize(
    ("more", "name"),
    [({"api": "responses"}, "store"), ({"api": "responses"}, "include"), ({"stream": True}, "stream_options")],
)
async def test_our_default_is_left_out_once_refused_and_the_users_is_not(server, more, name):
    server.script = lambda request: refused(f"Unknown field: {name}") if name in request else answer(server)
    policy = create_policy(server.params(**more))
    for _ in range(2):
        await policy.complete(user("?"))
    assert [name in request for request in server.requests] == [True, False, False]
    with pytest.raises(exceptions.InvalidArgumentError, match=name):
        await ask(server.params(**more, **{name: {"given": True}}))


async def test_max_tokens_gets_its_new_name_when_a_server_asks(server):
    server.script = lambda request: (
        refused("Use max_completion_tokens, not max_tokens.") if "max_tokens" in request else "3"
    )
    await ask(server.params(max_tokens=9))
    assert server.requests[1]["max_completion_tokens"] == 9


async def test_the_default_limit_shrinks_for_a_model_and_recovers_after_a_long_prompt(server):
    def limited(request):
        if (most := request["max_tokens"]) > 8000:
            return refused(f"max_tokens: {most} > 8000")
        too_long = len(request["messages"][0]["content"]) + most > 9000
        return refused(f"input length and max_tokens exceed context limit: {most}") if too_long else answer(server)

    server.script = limited
    policy = create_policy(server.params(api="messages"))
    for text in ("a" * 6000, "a"):
        await policy.complete(user(text))
    assert [request["max_tokens"] for request in server.requests] == [32000, 16000, 8000, 4000, 2000, 8000]
    with pytest.raises(exceptions.ContextLengthError):
        await policy.complete(user("a" * 9000))


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        *(({"model": model}, False) for model in [*NATIVE.values(), "o3", "gpt-5-mini", "anthropic/claude-opus-4-7"]),
        *(
            ({"model": model}, True)
            for model in ["gpt-5.4-mini", "anthropic/claude-haiku-4-5", "groq/openai/gpt-oss-20b"]
        ),
        ({"model": "gpt-5.4-mini", "reasoning_effort": "low"}, False),
        ({"model": "hf/someone/gpt-6-tiny"}, True),
    ],
)
def test_a_processors_defaults_are_not_for_a_model_that_reasons(given, kept):
    defaults = {"temperature": 0.0, "max_tokens": 100}
    assert with_defaults(defaults, given) == (defaults if kept else {}) | given


async def test_a_default_temperature_gives_way_and_the_users_does_not(server):
    server.script = lambda request: refused("Only temperature 1.") if "temperature" in request else "3"
    with pytest.warns(UserWarning, match="refuses the default temperature"):
        await ask(with_defaults({"temperature": 0.0}, server.params("an-alias")))
    with pytest.raises(exceptions.InvalidArgumentError, match="Remove temperature"):
        await ask(with_defaults({"temperature": 0.0}, server.params("gpt-6-luna", temperature=0.0)))


async def test_an_older_claude_gets_effort_as_a_budget(home):
    for name in ("claude-haiku-4-5", "claude-haiku-5-5"):
        await ask({"model": f"anthropic/{name}", "reasoning_effort": "high"})
    assert [(request["thinking"], request.get("output_config")) for request in home.requests] == [
        ({"type": "enabled", "budget_tokens": 4096}, None),
        ({"type": "adaptive"}, {"effort": "high"}),
    ]


@both
async def test_a_constraint_is_sent_and_checked(server, api):
    with pytest.raises(exceptions.ConfigurationError, match="ignored the constraint"):
        await ask(server.params(api=api), constraint=Constraint(json_schema=SCHEMA))
    assert server.requests[0]["text" if api == "responses" else "output_config"]["format"]["schema"] == SCHEMA


@pytest.mark.parametrize(
    ("api", "body", "kind"),
    [
        (
            "responses",
            response(status="incomplete", incomplete_details={"reason": "content_filter"}),
            "FailedPrecondition",
        ),
        ("responses", response(status="failed", error={"code": "server_error", "message": "?"}), "Unavailable"),
        ("responses", response(status="failed", error={"code": "context_length_exceeded"}), "ContextLength"),
        ("messages", message(replies.text_block("It"), stop_reason="refusal"), "FailedPrecondition"),
        ("messages", message(replies.tool_use(), stop_reason="schema_enforcement_failed"), "Unavailable"),
        ("messages", message(stop_reason="pause_turn"), "Unimplemented"),
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_reply_that_is_no_answer_is_an_error(server, api, body, kind, streamed):
    server.script = lambda _: events(*EVENTS[api](body)) if streamed else body
    with pytest.raises(getattr(exceptions, f"{kind}Error")):
        await ask(server.params(api=api, stream=streamed))


@both
async def test_a_broken_stream_is_an_error(server, api):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    error = overloaded if api == "messages" else {"type": "error", "code": "server_error", "message": "Overloaded"}
    for ending, words in [([], "ended its stream"), ([error], "Overloaded")]:
        server.script = lambda _, ending=ending: events(*EVENTS[api](ANSWERS[api])[:-2], *ending)
        with pytest.raises(exceptions.UnavailableError, match=words):
            await ask(server.params(api=api, stream=True))


async def test_reasoning_that_was_cut_off_is_marked_and_not_sent_back(server):
    cut = {
        "responses": response(
            replies.REASONING, status="incomplete", incomplete_details={"reason": "max_output_tokens"}
        ),
        "messages": message(replies.THINKING, stop_reason="max_tokens"),
    }
    server.script = lambda _: cut[server.paths[-1]]
    for api in cut:
        policy = create_policy(server.params(api=api))
        turn = await policy.complete(user("?"))
        await policy.complete([*user("?"), turn.message, *user("Go on.")])
        assert (turn.finish_reason, "Ask for bolts" in json.dumps(server.requests[-1])) == ("length", False)


async def test_a_call_that_was_cut_off_in_a_stream_is_not_completed_for_the_model(server):
    sent = EVENTS["messages"](message(replies.tool_use(), stop_reason="max_tokens"))
    server.script = lambda _: events(*sent[:-5], *sent[-3:])
    turn = await ask(server.params(api="messages", stream=True))
    assert (turn.finish_reason, turn.message.tool_calls[0].function.arguments) == ("length", '{"item": "bolt')


async def test_logprobs_in_responses(server):
    item, entry = replies.output_text("3"), {"token": "3", "logprob": -0.5, "bytes": [51], "top_logprobs": []}
    with pytest.raises(exceptions.ConfigurationError, match="ignored logprobs"):
        await ask(server.params(api="responses", logprobs=True))
    item["content"][0]["logprobs"] = [entry]
    server.script = lambda _: response(item)
    assert (await ask(server.params(api="responses", logprobs=True))).message.logprobs == {"content": [entry]}
    assert "message.output_text.logprobs" in server.requests[-1]["include"]


@both
def test_a_run_with_openenvs_defaults_is_scored_and_priced(home, api):
    class WithDefaults(AgentRolloutProcessor):
        default_completion_params = OpenEnvRolloutProcessor.default_completion_params

    def stock(item: str) -> int:
        """How many there are."""
        return 120

    home.script = lambda _: (WITH_CALLS if len(home.paths) == 1 else ANSWERS)[api]
    agent = {"rollout_processor": WithDefaults(tools=[stock]), "completion_params": [{"model": NATIVE[api]}]}
    (row,) = run_one(lambda row: "120" in row.get_answer(), [question("How many?")], home, **agent).rows()
    assert (row.get_score(), row.input_metadata.completion_params) == (1, {"model": NATIVE[api]})
    assert ("temperature" in home.requests[0], row.execution_metadata.cost_metrics.total_cost_dollar > 0) == (
        False,
        True,
    )
    assert "c2" in json.dumps(home.requests[1])
