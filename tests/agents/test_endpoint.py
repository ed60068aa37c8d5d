import asyncio
import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import aiohttp
import pytest

from eval_protocol import ExternalAgentProcessor, Message
from eval_protocol._dialects import DIALECTS
from eval_protocol._endpoint import _server
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import TerminationReason, TurnTokens, remarks_of
from eval_protocol.policies import Turn
from eval_protocol.rollouts import RolloutProcessorConfig
from eval_protocol.runner import Settings
from eval_protocol.scorers import tool_calls
from tests.agents.client import TOOLS, achat, calling, chat, one_call, play, post, said, system, user
from tests.support.evals import question, sums
from tests.support.model_server import completion, failure, last_text

SIGNED = [{"type": "reasoning.encrypted", "data": "signature"}]


def through(dialect, endpoint, messages, stream):
    fields = dialect.write_params({"model": "agents-own", "max_tokens": 50}) | {"stream": stream}
    status, text = post(endpoint, dialect.write_request(messages, TOOLS, fields), dialect.path)
    assert status == 200, text
    if not stream:
        return dialect.read_reply(json.loads(text)).message
    events = dialect.stream()
    for line in text.splitlines():
        if line.startswith("data: {"):
            events.add(json.loads(line[6:]))
    return dialect.read_reply(events.result()).message


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", DIALECTS)
def test_a_tool_loop_is_one_conversation_and_signatures_go_back(model_server, api, stream):
    model_server.script = lambda r: "5" if len(r["messages"]) > 2 else calling(reasoning_details=SIGNED)

    def agent(row, endpoint):
        messages = [Message(role="system", content="Add."), *row.messages]
        reply = through(DIALECTS[api], endpoint, messages, stream)
        echo = Message(role="assistant", content=None, tool_calls=reply.tool_calls)
        messages += [echo, Message(role="tool", tool_call_id=reply.tool_calls[0].id, content="five")]
        return through(DIALECTS[api], endpoint, messages, stream).text

    params = model_server.params(api_key="the-real-key", input_cost_per_token=1, output_cost_per_token=10)
    (row,) = play(agent, model_server, completion_params=[params])

    assert said(row) == [
        *[("system", "Add."), ("user", "What is 2+3?")],
        *[("assistant", ""), ("tool", "five"), ("assistant", "5")],
    ]
    assert [(call.model, call.parent) for call in row.get_calls()] == [
        ("openai/scripted", None),
        ("openai/scripted", 0),
    ]
    echoed = model_server.requests[1]["messages"][2]
    assert (echoed["reasoning_details"], echoed["tool_calls"][0]["function"]["arguments"]) == (SIGNED, '{"a":  1}')
    assert [(r["model"], r["max_tokens"]) for r in model_server.requests] == [("scripted", 50)] * 2
    execution = row.execution_metadata
    assert (execution.usage.total_tokens, execution.cost_metrics.total_cost_dollar) == (18, 54)
    assert (execution.tool_call_count, row.tools[0]["function"]["name"], row.get_score()) == (1, "add", 1)


@pytest.mark.parametrize("api", DIALECTS)
def test_anthropics_signed_thinking_returns_through_any_dialect(model_server, api):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    content = [thinking, {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {"a": 1}}]
    usage = {"input_tokens": 7, "output_tokens": 2}
    reply = {"type": "message", "role": "assistant", "content": content, "stop_reason": "tool_use", "usage": usage}
    model_server.script = lambda request: reply

    def agent(row, endpoint):
        calls = through(DIALECTS[api], endpoint, row.messages, True).tool_calls
        result = Message(role="tool", tool_call_id=calls[0].id, content="five")
        through(DIALECTS[api], endpoint, [*row.messages, Message(role="assistant", tool_calls=calls), result], True)

    params = [model_server.params(api="messages")]
    runs = [play(agent, model_server, completion_params=params, settings=Settings(cache=True)) for _ in range(2)]

    assert model_server.paths == ["messages"] * 2
    assert model_server.requests[1]["messages"][1]["content"] == content
    assert [[call.cached for call in row.get_calls()] for (row,) in runs] == [[False, False], [True, True]]


def test_an_edited_reply_keeps_its_edit_and_its_signature_under_another_system_prompt(model_server):
    model_server.script = lambda r: "5" if len(r["messages"]) > 2 else calling(reasoning_details=SIGNED)

    def agent(row, endpoint):
        call = chat(endpoint, [system("Triage."), user("Hi")], tools=TOOLS)["tool_calls"][0]
        call["function"]["arguments"] = '{"a": 2}'
        result = {"role": "tool", "tool_call_id": call["id"], "content": "ok"}
        chat(endpoint, [system("Billing."), user("Hi"), {"role": "assistant", "tool_calls": [call]}, result])

    (row,) = play(agent, model_server)

    echoed = model_server.requests[1]["messages"][2]
    assert (echoed["reasoning_details"], echoed["tool_calls"][0]["function"]["arguments"]) == (SIGNED, '{"a": 2}')
    assert (said(row)[0], row.get_answer()) == (("system", "Billing."), "5")


@pytest.mark.parametrize("returns", [False, True])
def test_sub_agents_compaction_and_titles_are_branches(model_server, returns):
    tools = {"task": calling("delegate", call_id="a"), "part": calling("search", call_id="b")}
    model_server.script = lambda r: tools.get(last_text(r)) or f"re: {last_text(r)}"

    def tool_turn(endpoint, messages, result):
        reply = chat(endpoint, messages, tools=TOOLS)
        messages = [
            *messages,
            reply,
            {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": result()},
        ]
        return chat(endpoint, messages, tools=TOOLS)["content"]

    def agent(row, endpoint):
        tool_turn(endpoint, [system("Main"), user("task")], lambda: tool_turn(endpoint, [user("part")], lambda: "hit"))
        compacted = [system("Main"), user("summary")]
        answer = chat(endpoint, compacted, tools=TOOLS)
        chat(endpoint, [*compacted, answer, user("title")])
        return answer["content"] if returns else None

    (row,) = play(agent, model_server)

    assert [call.parent for call in row.get_calls()] == [None, None, 1, 0, None, 4]
    assert said(row) == [("system", "Main"), ("user", "summary"), ("assistant", "re: summary")]
    assert row.get_question() == "What is 2+3?"
    assert tool_calls(row, ["delegate", "search"], ordered=True, whole_conversation=True).score == 1
    assert tool_calls(row, [], whole_conversation=True).score == 0


def test_previous_response_id_brings_the_history_but_not_the_instructions(model_server):
    def agent(row, endpoint):
        first = json.loads(post(endpoint, {"instructions": "Old.", "input": "1+1"}, "/responses")[1])
        post(endpoint, {"instructions": "New.", "input": "2+2", "previous_response_id": first["id"]}, "/responses")

    play(agent, model_server)

    assert [message["content"] for message in model_server.requests[1]["messages"]] == ["New.", "1+1", "2", "2+2"]


def test_a_thread_brings_the_history_the_system_prompt_and_the_tools(model_server):
    def agent(row, endpoint):
        opening = {"system": "Add.", "tools": [{"name": "add", "input_schema": {"type": "object"}}]}
        first = post(endpoint, {**opening, "messages": [user("1+1")], "thread": {"type": "create"}}, "/messages")
        thread = {"type": "continue", "previous_message_id": json.loads(first[1])["id"]}
        post(endpoint, {"messages": [user("2+2")], "thread": thread}, "/messages")

    play(agent, model_server)

    first, second = model_server.requests
    assert [message["content"] for message in second["messages"]] == ["Add.", "1+1", "2", "2+2"]
    assert second["tools"] == first["tools"]


def test_moving_cache_marks_leave_one_conversation(model_server):
    def agent(row, endpoint):
        messages = []
        for turn in range(4):
            messages.append({"role": "user", "content": [{"type": "text", "text": f"{turn}+1"}]})
            sent = json.loads(json.dumps(messages))
            for message in sent[::-2][:2]:
                message["content"][0]["cache_control"] = {"type": "ephemeral"}
            reply = json.loads(post(endpoint, {"messages": sent}, "/messages")[1])
            messages.append({"role": "assistant", "content": reply["content"]})

    (row,) = play(agent, model_server)

    assert ([call.parent for call in row.get_calls()], len(row.messages)) == ([None, 0, 1, 2], 8)


def test_the_evals_parameters_win_and_what_is_left_out_is_named(model_server):
    def agent(row, endpoint):
        wishes = {"temperature": 1, "top_p": 0.5, "stop": ["x"], "max_tokens": 9, "base_url": "http://127.0.0.1:1"}
        chat(endpoint, [user("1+1")], **wishes)

    params = model_server.params(temperature=0, top_p=None, max_completion_tokens=5)
    (row,) = play(agent, model_server, completion_params=[params])

    (request,) = model_server.requests
    assert (request["temperature"], request["stop"], request.get("top_p"), request.get("max_tokens")) == (
        0,
        ["x"],
        None,
        None,
    )
    assert ["base_url" in sentence for sentence in remarks_of(row)] == [True]


def test_a_parameter_that_the_model_refuses_is_traced_to_the_agent(model_server):
    def agent(row, endpoint):
        chat(endpoint, [user("1+1")], logit_bias={"1": 1})

    with pytest.raises(ConfigurationError, match="The agent asked for logit_bias"):
        play(agent, model_server, completion_params=[model_server.params(api="messages")])


def test_episodes_are_kept_apart_and_keys_expire(model_server):
    endpoints, together = [], threading.Barrier(4, timeout=20)

    def agent(row, endpoint):
        endpoints.append(endpoint)
        together.wait()
        other = next(one for one in endpoints if one is not endpoint)
        statuses = [post(endpoint, {"messages": [user("9+9")]}, key=key)[0] for key in (other.api_key, "wrong")]
        together.wait()
        return f"{one_call(row, endpoint)} {statuses}"

    rows = play(agent, model_server, sums(4), max_concurrent_rollouts=4)

    assert [row.get_answer() for row in rows] == [f"{row.ground_truth} [401, 401]" for row in rows]
    assert [[call.reply.text for call in row.get_calls()] for row in rows] == [[row.ground_truth] for row in rows]
    assert all(endpoint.base_url.startswith("http://127.0.0.1:") for endpoint in endpoints)
    assert endpoints[0].api_key not in repr(endpoints[0])
    with pytest.raises(OSError, match="refused"):
        post(endpoints[0], {"messages": [user("1+1")]})


def test_a_key_ends_with_its_episode(model_server):
    earlier = []

    def agent(row, endpoint):
        earlier.append(endpoint)
        return f"{one_call(row, endpoint)} {post(earlier[0], {'messages': [user('1+1')]})[0]}"

    rows = play(agent, model_server, sums(2), max_concurrent_rollouts=1)

    assert [row.get_answer() for row in rows] == ["1 200", "2 401"]


def test_bad_requests_are_refused_and_noted(model_server, monkeypatch):
    monkeypatch.setattr(_server, "LARGEST_REQUEST", 1000)

    def agent(row, endpoint):
        bodies = [b"{", b"[]", {"messages": 3}, {"messages": [user("x" * 1000)]}, {"messages": [user("1")], "n": 2}]
        statuses = [post(endpoint, body)[0] for body in bodies] + [post(endpoint, {}, "/embeddings")[0]]
        return f"{one_call(row, endpoint)} {statuses}"

    (row,) = play(agent, model_server)

    assert (row.get_answer(), len(model_server.requests)) == ("5 [400, 400, 400, 413, 400, 404]", 1)
    assert sum(row.execution_metadata.extra["refused_requests"].values()) == 6


def test_a_request_that_only_we_cannot_serve_leaves_the_row_unscored(model_server):
    def agent(row, endpoint):
        one_call(row, endpoint)
        post(endpoint, {"messages": [user("1")], "n": 2})
        return "I give up"

    (row,) = play(agent, model_server)

    assert "n above 1" in row.get_unscored_cause()


@pytest.mark.parametrize(("statuses", "scored"), [([500, 200], True), ([500] * 3, False), ([401], False)])
def test_a_providers_failure_is_retried_and_never_swallowed(model_server, statuses, scored):
    replies = iter(statuses)
    model_server.script = lambda r: "5" if (status := next(replies)) == 200 else failure(status)

    def agent(row, endpoint):
        with contextlib.suppress(RuntimeError):
            return one_call(row, endpoint)
        return "Sorry"

    (row,) = play(agent, model_server)

    assert (row.get_score() is not None, len(model_server.requests)) == (scored, len(statuses))
    assert scored or f"HTTP {statuses[0]}" in row.get_unscored_cause()


@pytest.mark.parametrize(("then", "reason"), [("compacts", "stop"), ("crashes", "context_limit")])
def test_an_agent_hears_of_a_full_context(model_server, then, reason):
    model_server.script = lambda r: failure(400, "maximum context length") if last_text(r) == "long" else "fine"

    def agent(row, endpoint):
        one_call(row, endpoint)
        status, text = post(endpoint, {"messages": [user("long")]})
        assert (status, json.loads(text)["error"]["code"], then) == (400, "context_length_exceeded", "compacts")
        return one_call(row, endpoint)

    (row,) = play(agent, model_server)

    assert (row.get_score(), row.rollout_status.get_termination_reason()) == (1, reason)


def hang_up_on(model_server, endpoint, text):
    """Gives up on a request once the model has it, and then lets the model reply."""
    release, script = threading.Event(), model_server.script

    async def slow(request):
        model_server.script = script
        await asyncio.to_thread(release.wait, 20)
        return script(request)

    model_server.script = slow
    with pytest.raises(TimeoutError):
        post(endpoint, {"messages": [user(text)]}, timeout=0.05)
    post(endpoint, {}, "/wait-until-the-hang-up-is-seen")
    return release


def test_a_retry_gets_the_reply_that_was_paid_for_and_a_vote_gets_another(model_server):
    def agent(row, endpoint):
        hang_up_on(model_server, endpoint, "1+1").set()
        answers = [chat(endpoint, [user("1+1")])["content"]]
        assert len(model_server.requests) == 1
        post(endpoint, {"messages": [user("1+1")]}, headers={"x-stainless-retry-count": "1"})
        assert len(model_server.requests) == 1
        return [*answers, chat(endpoint, [user("1+1")])["content"]]

    (row,) = play(agent, model_server)

    assert (row.get_answer(), [call.discarded for call in row.get_calls()]) == ('["2","2"]', [False, False])


def test_an_agent_that_gave_up_on_a_slow_model_is_not_scored(model_server):
    releases = []

    def agent(row, endpoint):
        one_call(row, endpoint)
        releases.append(hang_up_on(model_server, endpoint, "1+1"))
        return "Sorry"

    (row,) = play(agent, model_server)
    for release in releases:
        release.set()

    assert "stopped waiting" in row.get_unscored_cause()


def test_a_reply_that_the_agent_never_got_is_not_trained_on(model_server):
    answered = threading.Event()

    class Counting:
        async def complete(self, messages, tools=None):
            if lost := messages[-1].text == "lost":
                await asyncio.sleep(0.05)
                asyncio.get_running_loop().call_soon(answered.set)
            tokens = TurnTokens(prompt_ids=[1, 2, 3 if lost else 4], completion_ids=[9])
            return Turn(message=Message(role="assistant", content=messages[-1].text), tokens=tokens)

    class WithOwnPolicy(ExternalAgentProcessor):
        async def rollout(self, row, config):
            return await super().rollout(row, replace(config, policy_factory=lambda row, params: Counting()))

    def agent(row, endpoint):
        with pytest.raises(TimeoutError):
            post(endpoint, {"messages": [system("s"), user("lost")]}, timeout=0.005)
        answered.wait(20)
        chat(endpoint, [system("s"), user("kept")])

    (row,) = play(WithOwnPolicy(agent), model_server)

    assert [(call.reply.text, call.discarded) for call in row.get_calls()] == [("lost", True), ("kept", False)]
    assert [turn.prompt_ids for turn in row.get_turn_tokens()] == [[1, 2, 4]]


@pytest.mark.parametrize(
    ("options", "steps", "reason"),
    [({}, 3, TerminationReason.MAX_STEPS), ({"max_episode_tokens": 5}, 30, TerminationReason.TOKEN_LIMIT)],
)
@pytest.mark.parametrize("is_async", [False, True])
def test_limits_end_an_agent_that_would_go_on(model_server, options, steps, reason, is_async):
    def blocking(row, endpoint):
        while True:
            one_call(row, endpoint)

    async def awaiting(row, endpoint):
        while True:
            await achat(endpoint, [user("2+3")])

    (row,) = play(awaiting if is_async else blocking, model_server, options=options, steps=steps)

    assert (row.rollout_status.get_termination_reason(), len(model_server.requests)) == (reason, 3)
    assert (row.get_answer(), row.is_truncated(), row.get_score()) == ("5", True, 1)


def test_calls_at_the_same_time_keep_to_the_limit(model_server):
    def agent(row, endpoint):
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda n: post(endpoint, {"messages": [user(f"{n}+1")]}), range(6)))

    (row,) = play(agent, model_server, steps=2)

    assert (len(model_server.requests), [call.discarded for call in row.get_calls()]) == (2, [False, False])


def test_a_token_limit_needs_usage(model_server):
    model_server.script = lambda request: completion("5", usage=None)
    with pytest.raises(ConfigurationError, match="no token usage"):
        play(one_call, model_server, options={"max_episode_tokens": 5})


async def test_a_unix_socket_leads_to_its_own_episode_only(model_server, tmp_path_factory):
    path, doors, statuses = str(tmp_path_factory.mktemp("s") / "s"), [], []

    class WithSocket(ExternalAgentProcessor):
        async def _open_place(self, row, door, world, closing):
            doors.append(door)
            if len(doors) == 1:
                await closing.enter_async_context(door.at_unix_socket(path))
            return await super()._open_place(row, door, world, closing)

    together = threading.Barrier(2, timeout=20)

    async def by_socket(endpoint):
        async with (
            aiohttp.ClientSession(connector=aiohttp.UnixConnector(path), headers={"x-api-key": endpoint.api_key}) as s,
            s.post(f"{endpoint.base_url}/chat/completions", json={"messages": [user("1+1")]}) as response,
        ):
            return response.status

    def agent(row, endpoint):
        together.wait()
        statuses.append(asyncio.run(by_socket(endpoint)))
        together.wait()
        one_call(row, endpoint)

    processor, config = WithSocket(agent), RolloutProcessorConfig(model_server.params(), "", asyncio.Semaphore(2))
    await asyncio.gather(*processor([question("1+1"), question("2+2")], config))
    await processor.acleanup()

    assert sorted(statuses) == [200, 401]
