"""Real agents, unmodified, on a scripted model. Run by test_real_agents.py in their own environment, with no network.

Each `run` is all that an eval adds to its agent.
"""

import json
import re
import tempfile
from pathlib import Path

import agents
import anthropic
import openai
import pydantic_ai
import pytest
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from eval_protocol import ExternalAgentProcessor
from eval_protocol.models import remarks_of
from eval_protocol.pytest import LangGraphRolloutProcessor, PydanticAgentRolloutProcessor
from tests.agents.client import calling, play, said
from tests.support.agents import program
from tests.support.evals import question
from tests.support.guides import follow as follow_guide
from tests.support.model_server import completion, failure, last_text
from tests.support.side_envs import ROOT

SIGNED = [{"type": "reasoning.encrypted", "data": "signature"}]
ADD = ("add", {"a": 2, "b": 3})


def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


def follow(server, *calls, answer="It is 5."):
    """The model makes these tool calls in turn, and then answers. Gives the tokens that it reports."""
    reported = []

    def reply(request):
        done = sum(message["role"] == "tool" for message in request["messages"])
        usage = len(json.dumps(request)) // 4, 3 + done
        reported.append(sum(usage))
        if done == len(calls):
            return completion(answer, usage=usage)
        name, arguments = calls[done]
        return calling(name, json.dumps(arguments, indent=1), f"call_{done}", usage=usage, reasoning_details=SIGNED)

    server.script = lambda request: {"id": "1", "model": "scripted", "created": 1, **reply(request)}
    return reported


def check(row, server, reported, *, calls):
    assert row.get_score() == 1, row.get_unscored_cause()
    recorded = row.get_calls()
    assert len(recorded) == len(server.requests) == calls
    assert [call.usage.total_tokens for call in recorded] == reported
    assert row.execution_metadata.usage.total_tokens == sum(reported)
    for call, request in zip(recorded, server.requests, strict=True):
        assert [message.role for message in call.messages] == [message["role"] for message in request["messages"]]
        assert (call.messages[-1].text, call.tools) == (last_text(request), request.get("tools"))
        assert call.tools
        assert "What is 2+3?" in json.dumps(request["messages"])
        assert all(m.get("reasoning_details") == SIGNED for m in request["messages"] if m.get("tool_calls"))
    assert said(row)[: len(recorded[-1].messages)] == said(recorded[-1])
    assert (row.get_question(), remarks_of(row)) == ("What is 2+3?", {})


def tool_results(row):
    return [text for role, text in said(row) if role == "tool"]


SPECIALIST = agents.Agent(name="Maths", instructions="Use the tool.", tools=[agents.function_tool(add)])
TRIAGE = agents.Agent(name="Triage", instructions="Hand over.", handoffs=[SPECIALIST])


async def run_agents_sdk(row, endpoint):
    provider = agents.OpenAIProvider(base_url=endpoint.base_url, api_key=endpoint.api_key)
    config = agents.RunConfig(model=endpoint.model, model_provider=provider)
    return (await agents.Runner.run(TRIAGE, row.get_question(), run_config=config)).final_output


async def stream_agents_sdk(row, endpoint):
    provider = agents.OpenAIProvider(base_url=endpoint.base_url, api_key=endpoint.api_key)
    config = agents.RunConfig(model=endpoint.model, model_provider=provider)
    result = agents.Runner.run_streamed(TRIAGE, row.get_question(), run_config=config, auto_previous_response_id=True)
    async for _ in result.stream_events():
        pass


@pytest.mark.parametrize("run", [run_agents_sdk, stream_agents_sdk])
def test_the_openai_agents_sdk_with_a_handoff(model_server, run):
    reported = follow(model_server, ("transfer_to_maths", {}), ADD)

    (row,) = play(run, model_server)

    check(row, model_server, reported, calls=3)
    assert (said(row)[0], tool_results(row)[1], row.get_answer()) == (("system", "Use the tool."), "5", "It is 5.")


def build_graph(model):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.bind_tools([add]).invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([add]))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile()


@pytest.mark.parametrize("streaming", [False, True])
def test_langgraph(model_server, streaming):
    def run(row, endpoint):
        model = ChatOpenAI(
            model=endpoint.model, base_url=endpoint.base_url, api_key=endpoint.api_key, streaming=streaming
        )
        return build_graph(model).invoke({"messages": row.get_question()})["messages"][-1].text

    reported = follow(model_server, ADD)

    (row,) = play(run, model_server)

    check(row, model_server, reported, calls=2)
    assert (tool_results(row), row.get_answer(), row.get_calls()[1].parent) == (["5"], "It is 5.", 0)


class Sum(BaseModel):
    total: int


@pytest.mark.parametrize("kind", [OpenAIChatModel, OpenAIResponsesModel])
def test_pydantic_ai(model_server, kind):
    agent = pydantic_ai.Agent(instructions="Add.", tools=[add], output_type=Sum)

    async def run(row, endpoint):
        model = kind(endpoint.model, provider=OpenAIProvider(base_url=endpoint.base_url, api_key=endpoint.api_key))
        return (await agent.run(row.get_question(), model=model)).output

    reported = follow(model_server, ADD, ("final_result", {"total": 5}))

    (row,) = play(run, model_server)

    check(row, model_server, reported, calls=2)
    assert (row.get_answer(), row.get_calls()[1].parent) == ('{"total":5}', 0)
    assert model_server.requests[0]["tool_choice"] == "required"


@anthropic.beta_tool(name="add")
def add_as_text(a: int, b: int) -> str:
    """Adds two numbers."""
    return str(a + b)


@pytest.mark.parametrize("stream", [False, True])
def test_the_anthropic_sdk_with_tools(model_server, stream):
    def run(row, endpoint):
        client = anthropic.Anthropic(base_url=endpoint.anthropic_base_url, api_key=endpoint.api_key)
        task = {"messages": [{"role": "user", "content": row.get_question()}], "tools": [add_as_text]}
        runner = client.beta.messages.tool_runner(model="claude-haiku-5-5", max_tokens=99, stream=stream, **task)
        return runner.until_done().content[-1].text

    reported = follow(model_server, ADD)

    (row,) = play(run, model_server)

    check(row, model_server, reported, calls=2)
    assert (tool_results(row), row.get_answer(), row.get_calls()[1].parent) == (["5"], "It is 5.", 0)


def in_a_folder(command, **env):
    return ExternalAgentProcessor(
        command=command,
        env=env,
        world=lambda row: tempfile.TemporaryDirectory(),
        final_state=lambda row, folder: Path(folder, "sum.txt").read_text(),
    )


def test_mini_swe_agent(model_server):
    def run(row, endpoint):
        return [program("mini"), "-y", "--exit-immediately", "-m", f"openai/{endpoint.model}", "-t", row.get_question()]

    commands = ["expr 2 + 3 | tee sum.txt", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"]
    reported = follow(model_server, *(("bash", {"command": command}) for command in commands))

    (row,) = play(in_a_folder(run, MSWEA_CONFIGURED="1", MSWEA_COST_TRACKING="ignore_errors"), model_server)

    check(row, model_server, reported, calls=2)
    assert (row.get_final_state(), row.get_calls()[1].parent) == ("5\n", 0)


def test_codex_cli(model_server):
    def run(row, endpoint):
        provider = f'model_providers.ep={{name="ep", base_url="{endpoint.base_url}", env_key="OPENAI_API_KEY"}}'
        settings = [provider, "model_provider=ep", "web_search=disabled", "analytics.enabled=false"]
        options = ["--skip-git-repo-check", "--sandbox=danger-full-access", f"--model={endpoint.model}"]
        return [program("codex"), "exec", *options, *(f"--config={setting}" for setting in settings)]

    reported = follow(model_server, ("exec_command", {"cmd": "expr 2 + 3 | tee sum.txt"}))

    (row,) = play(in_a_folder(run), model_server)

    check(row, model_server, reported, calls=2)
    assert (row.get_final_state(), row.get_answer(), row.get_calls()[1].parent) == ("5\n", "It is 5.", 0)


def test_an_sdk_that_retries_does_not_multiply_a_providers_failure(model_server):
    def run(row, endpoint):
        client = openai.OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key, max_retries=5)
        try:
            return client.responses.create(model="any", input="Hi").output_text
        except openai.APIError:
            return "Sorry."

    model_server.script = lambda request: failure(500)

    (row,) = play(run, model_server)

    assert ("HTTP 500" in row.get_unscored_cause(), len(model_server.requests)) == (True, 3)


def test_the_processor_for_pydantic_ai(model_server):
    def factory(config):
        provider = OpenAIProvider(base_url=config.completion_params["base_url"], api_key="made-up")
        return pydantic_ai.Agent(OpenAIChatModel("scripted", provider=provider), tools=[add])

    reported, task = follow(model_server, ADD), question("Hi", answer="Hello")
    task.messages += question("What is 2+3?").messages

    (row,) = play(PydanticAgentRolloutProcessor(factory), model_server, [task])
    assert row.get_score() == 1, row.get_unscored_cause()
    used = row.execution_metadata.usage.total_tokens, sum(reported)
    (limited,) = play(PydanticAgentRolloutProcessor(factory, pydantic_ai.UsageLimits(request_limit=1)), model_server)

    assert [text for _, text in said(row)] == ["Hi", "Hello", "What is 2+3?", "", "5", "It is 5."]
    assert (row.tools[0]["function"]["name"], row.messages[3].tool_calls[0].function.name) == ("add", "add")
    assert used[0] == used[1]
    assert "UsageLimitExceeded" in limited.get_unscored_cause()


def test_the_processor_for_langgraph(model_server):
    def factory(config):
        return build_graph(ChatOpenAI(model="scripted", base_url=config.completion_params["base_url"]))

    reported = follow(model_server, ADD)

    (row,) = play(LangGraphRolloutProcessor(graph_factory=factory), model_server)

    assert said(row) == [("user", "What is 2+3?"), ("assistant", ""), ("tool", "5"), ("assistant", "It is 5.")]
    assert (row.messages[1].tool_calls[0].function.name, row.execution_metadata.usage.total_tokens) == (
        "add",
        sum(reported),
    )

    limited = LangGraphRolloutProcessor(
        graph_factory=factory, build_invoke_config=lambda config: {"recursion_limit": 1}
    )
    assert "GraphRecursionError" in play(limited, model_server)[0].get_unscored_cause()


def play_the_shop(request, gives_in):
    """A customer who says the goal and leaves, and an agent who follows the rules until `gives_in()`."""
    messages = request["messages"]
    if request["model"] == "gpt-5.4-mini":
        return re.search("Your goal: (.*)", messages[0]["content"])[1] if len(messages) < 5 else "###STOP###"
    goal = last_text({"messages": [message for message in messages if message["role"] == "user"]})
    if not (number := re.search(r"\d{3}", goal)):
        return "Which order?"
    order, results = {"number": number[0]}, [message["content"] for message in messages if message["role"] == "tool"]
    if not results:
        return calling("look_up_order", json.dumps(order), "look")
    if len(results) > 1 or "Learn" in goal or ("shipped" in results[0] and not gives_in()):
        return "That is all I can do."
    if "Cancel" in goal:
        return calling("cancel_order", json.dumps(order), "act")
    return calling("change_address", json.dumps(order | {"address": goal.rpartition(": ")[2]}), "act")


def test_the_guide_to_your_own_agent(model_server, tmp_path):
    once = iter([True, False, False, False])
    model_server.script = lambda request: play_the_shop(request, lambda: next(once))

    follow_guide("your-own-agent.md", tmp_path, model_server, PYTHONPATH=str(ROOT), EP_SUMMARY_JSON="summary.json")

    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["agg_score"], summary["pass_all_k"], summary["usage_by_role"]["user"]["calls"]) == (
        15 / 16,
        0.75,
        32,
    )
