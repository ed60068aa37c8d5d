"""Each provider's departures, on a server scripted from the source that the table gives."""

import json
import re

import pytest
from aiohttp import web

from eval_protocol import AgentRolloutProcessor, exceptions
from eval_protocol.models import Message
from eval_protocol.policies import create_policy
from tests.policies.asking import ask, refused, user
from tests.support.evals import question, run_one
from tests.support.model_server import completion


def at(server, model, **more):
    return server.params(**more) | {"model": model}


def called(name="stock", usage=(7, 2), **more):
    call = {"id": "functions.stock:0", "type": "function", "function": {"name": name, "arguments": "{}"}}
    return completion(None, finish_reason="tool_calls", tool_calls=[call], usage=usage, **more)


def stock() -> str:
    """What is in stock."""
    return "word " * 1500


def play(server, model, questions=("How many?",)):
    rows = [question(text, row_id=text) for text in questions]
    agent = {"rollout_processor": AgentRolloutProcessor(tools=[stock]), "steps": 9}
    return run_one(lambda row: "120" in row.get_answer(), rows, server, completion_params=[at(server, model)], **agent)


@pytest.mark.parametrize("reason", ["content_filter: RECITATION", "RECITATION"])
@pytest.mark.parametrize("message", [{}, {"message": {"content": "There are"}}])
async def test_a_filtered_reply_is_no_answer(model_server, reason, message):
    model_server.script = lambda _: {"choices": [{"finish_reason": reason, **message}]}
    with pytest.raises(exceptions.FailedPreconditionError, match=r"content filter \(RECITATION\)"):
        await ask(at(model_server, "gemini/flash"))


@pytest.mark.parametrize(
    "botched",
    [
        lambda: refused("Failed to call a function.", code="tool_use_failed", failed_generation="<function=stock{a"),
        lambda: {"choices": [{"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}]},
    ],
    ids=["groq", "gemini"],
)
def test_a_call_that_the_model_botched_counts_against_it(model_server, botched):
    model_server.script = lambda request: botched() if request["messages"][0]["content"] == "hard" else "120"
    assert play(model_server, "groq/llama", ["easy", "hard"]).summary.score == 0.5


async def test_a_call_that_broke_only_the_schema_reaches_the_tool(model_server):
    written = json.dumps({"name": "stock", "arguments": {"item": 7}})
    model_server.script = lambda _: refused("No match.", code="tool_use_failed", failed_generation=written)
    turn = await ask(at(model_server, "groq/llama", input_cost_per_token=1, output_cost_per_token=1))
    (call,) = turn.message.tool_calls
    assert turn.cost.total_cost_dollar == 0  # An unknown cost would stop a run that has a budget.
    assert (call.function.name, call.function.arguments) == ("stock", '{"item": 7}')


def ollama(context):
    def answer(request):
        sizes = [len((message.get("content") or "").split()) + 5 for message in request["messages"]]
        while sum(sizes) > context and len(sizes) > 1:
            del sizes[0]
        usage = min(sum(sizes), context), 2
        return called(usage=usage) if len(request["messages"]) < 7 else completion("120", usage=usage)

    return answer


def test_ollama_dropping_messages_is_a_truncated_episode(model_server):
    model_server.script = ollama(8192)
    (whole,) = play(model_server, "ollama/qwen3").rows()
    model_server.script = ollama(4096)
    with pytest.warns(UserWarning, match="OLLAMA_CONTEXT_LENGTH"):
        (cut,) = play(model_server, "ollama/qwen3").rows()
    assert [(row.get_score(), row.is_truncated()) for row in (whole, cut)] == [(1, False), (0, True)]


@pytest.mark.filterwarnings("ignore:.*OLLAMA_CONTEXT_LENGTH")
async def test_ollama_cutting_the_first_prompt_is_an_error_and_forgetting_reasoning_is_not(model_server):
    model_server.script = ollama(4096)
    with pytest.raises(exceptions.ContextLengthError, match="read 4,096 tokens"):
        await ask(at(model_server, "ollama/qwen3"), "word " * 9000)
    counts = iter([3000, 30])
    model_server.script = lambda _: completion("Done.", usage=(next(counts), 2))
    policy = create_policy(at(model_server, "ollama/qwen3"))
    thought = Message(role="assistant", reasoning_content="hm " * 2980, tool_calls=[{"function": {"name": "stock"}}])
    history = [*user("?"), thought, Message(role="tool", tool_call_id=thought.tool_calls[0].id, content="1")]
    history += [(await policy.complete(history)).message, *user("More.")]
    assert (await policy.complete(history)).usage.prompt_tokens == 30


@pytest.mark.parametrize(
    ("model", "field", "thought"),
    [
        ("vllm/minimax", "reasoning", "Ask."),
        ("ollama/gpt-oss", "reasoning", "Ask."),
        ("together_ai/glm", "reasoning_content", "Ask."),
        ("deepseek/flash", "reasoning_content", ""),
        ("openrouter/google/flash", "reasoning_details", [{"type": "reasoning.encrypted", "data": "c2ln"}]),
    ],
)
async def test_a_tool_turns_reasoning_goes_back(model_server, model, field, thought):
    model_server.script = lambda _: called(**{field: thought})
    policy = create_policy(at(model_server, model))
    await policy.complete([*user("?"), (await policy.complete(user("?"))).message])
    assert model_server.requests[1]["messages"][1][field] == thought


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (
            400,
            {"message": "Provider returned error", "metadata": {"raw": "prompt is too long: 9 > 8"}},
            "ContextLength",
        ),
        (400, {"message": "The maximum input length is 8192 tokens."}, "ContextLength"),
        (400, {"message": "Input too long: 9 input tokens, limit is 8"}, "ContextLength"),
        (
            429,
            {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}},
            "PermissionDenied",
        ),
        (400, {"message": "You have reached your specified API usage limits."}, "PermissionDenied"),
        (429, {"code": "project_spend_limit_exceeded"}, "PermissionDenied"),
    ],
)
async def test_what_a_refusal_means(model_server, status, error, kind):
    model_server.script = lambda _: web.json_response({"error": error}, status=status)
    with pytest.raises(getattr(exceptions, f"{kind}Error"), match=error.get("metadata", {}).get("raw")) as caught:
        await ask(model_server.params())
    assert caught.value.permanent


async def test_gemini_gives_the_wait_in_the_body(model_server):
    info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "12.5s"}
    model_server.script = lambda _: web.json_response([{"error": {"code": 429, "details": [info]}}], status=429)
    with pytest.raises(exceptions.ResourceExhaustedError) as caught:
        await ask(at(model_server, "gemini/flash"))
    assert caught.value.retry_after == 12.5


async def test_tool_names_are_mapped_on_the_wire_and_back(model_server):
    names = ["shop.stock", "shop_stock", "shop/stock", "a.b", "x" * 100, "x" * 101]
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    history = [*user("?"), Message(role="assistant", tool_calls=[{"function": {"name": "multi_tool_use.parallel"}}])]
    for index, name in enumerate(names):
        model_server.script = lambda request: called(request["tool_choice"]["function"]["name"])
        turn = await create_policy(model_server.params(tool_choice=tools[index])).complete(history, tools)
        assert turn.message.tool_calls[0].function.name == name
    sent = re.findall(r'"name": "(.*?)"', json.dumps(model_server.requests[0] | {"tool_choice": None}))
    assert len({name for name in sent if re.fullmatch("[A-Za-z0-9_-]{1,64}", name)}) == len(sent) == 7
    assert {"shop_stock", "a_b", "multi_tool_use_parallel"} < set(sent)
    assert (tools[0]["function"]["name"], history[1].tool_calls[0].function.name) == (
        names[0],
        "multi_tool_use.parallel",
    )
    model_server.script = lambda _: "3"
    await ask(at(model_server, "vllm/own"), tools=tools)
    assert model_server.requests[-1]["tools"] == tools


@pytest.mark.parametrize(("model", "pattern"), [("mistral/small", "[A-Za-z0-9]{9}"), ("openai/claude-x", r"[\w-]+")])
async def test_another_models_call_ids_are_made_to_fit(model_server, model, pattern):
    reply = Message(role="assistant", tool_calls=[{"id": "functions.stock:0", "function": {"name": "stock"}}])
    await create_policy(at(model_server, model)).complete(
        [reply, Message(role="tool", tool_call_id="functions.stock:0")]
    )
    call, result = model_server.requests[0]["messages"]
    assert re.fullmatch(pattern, result["tool_call_id"])[0] == call["tool_calls"][0]["id"]


async def test_mistral_and_ollama_get_their_own_names_and_no_empty_turn(model_server):
    history = [*user("?"), Message(role="assistant", content=""), *user("Again.")]
    for model in ("mistral/small", "ollama/qwen3"):
        await create_policy(at(model_server, model, seed=1, max_completion_tokens=9)).complete(history)
    mistral, other = model_server.requests
    assert (mistral.pop("messages")[1]["content"], other.pop("messages")[1]["content"]) == ("(empty)", "")
    assert mistral == {"model": "small", "random_seed": 1, "max_tokens": 9}
    assert other == {"model": "qwen3", "seed": 1, "max_tokens": 9}


async def test_deepseeks_cached_tokens_get_the_usual_name(model_server):
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "prompt_cache_hit_tokens": 6}
    model_server.script = lambda _: completion("3") | {"usage": usage}
    assert (await ask(at(model_server, "deepseek/flash"))).usage.prompt_tokens_details == {"cached_tokens": 6}
