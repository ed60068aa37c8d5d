import pytest

from eval_protocol import AgentRolloutProcessor, EvaluationRow, ExternalAgentProcessor, SimulatedUser
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.runner import Settings
from eval_protocol.scorers import tool_calls
from tests.agents.client import TOOLS, calling, chat, one_call, play, said, system
from tests.support.evals import question, run_one
from tests.support.model_server import completion, failure, last_text


def customer_row(**columns):
    return EvaluationRow(input_metadata={"dataset_info": columns or {"Persona": "Ada", "goal": "Cancel order 7"}})


def support(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return "Done."
    return calling("cancel", "{}", f"call_{len(request['messages'])}") if "7" in last_text(request) else "Which order?"


def with_customer(server, *lines):
    remaining = iter(lines)
    server.script = lambda request: next(remaining) if request["model"] == "customer" else support(request)
    return SimulatedUser(server.params("customer"), max_turns=3)


def outside(user):
    def agent(row, endpoint):
        messages = [system("Help."), *({"role": m.role, "content": m.text} for m in row.messages)]
        while (reply := chat(endpoint, messages, tools=TOOLS)).get("tool_calls"):
            endpoint.world["cancelled"] = True
            messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "ok"}]
        return reply["content"]

    return ExternalAgentProcessor(agent, user=user, final_state=lambda row, world: bool(world))


def own(user):
    def tools(row):
        def cancel() -> str:
            cancel.was_called = True
            return "ok"

        return [cancel]

    return AgentRolloutProcessor(tools, user=user, final_state=lambda row, tools: hasattr(tools[0], "was_called"))


both = pytest.mark.parametrize("processor", [outside, own])


def dialogue(row):
    return [text for role, text in said(row) if role != "system"]


@both
def test_a_model_plays_the_user_and_is_counted_apart(model_server, processor):
    user = with_customer(model_server, "Cancel it.", "Number 7.", "Thanks! ###STOP###")

    (row,) = play(processor(user), model_server, [customer_row()])

    assert dialogue(row) == ["Cancel it.", "Which order?", "Number 7.", "", "ok", "Done.", "Thanks!", "Which order?"]
    assert [call.role[0] for call in row.get_calls()] == list("upuppup")
    assert (row.rollout_status.get_termination_reason(), row.get_final_state()) == ("user_stop", True)
    assert (row.execution_metadata.usage.total_tokens, row.get_question()) == (4 * 9, "Cancel it.")
    assert (tool_calls(row, "cancel").score, tool_calls(row, "cancel", whole_conversation=True).score) == (0, 1)
    brief, _, *heard = [r for r in model_server.requests if r["model"] == "customer"][-1]["messages"]
    assert all(fact in brief["content"] for fact in ("Ada", "Cancel order 7"))
    assert [(m["role"][0], m["content"]) for m in heard] == [
        *[("a", "Cancel it."), ("u", "Which order?")],
        *[("a", "Number 7."), ("u", "Done.")],
    ]
    assert "Cancel order 7" not in str([r for r in model_server.requests if r["model"] != "customer"])


@both
def test_a_script_follows_the_rows_own_question(model_server, processor):
    model_server.script = support
    row = question("Cancel it.")
    row.input_metadata.dataset_info = {"script": ["Number 7."]}

    (row,) = play(processor(SimulatedUser()), model_server, [row])

    assert dialogue(row) == ["Cancel it.", "Which order?", "Number 7.", "", "ok", "Done."]
    assert {call.role for call in row.get_calls()} == {"policy"}


@both
@pytest.mark.parametrize(("steps", "length"), [(30, 6), (2, 4)])
def test_a_conversation_that_goes_on_is_cut_short(model_server, processor, steps, length):
    (row,) = play(processor(with_customer(model_server, *["Hm."] * 9)), model_server, [customer_row()], steps=steps)

    assert (len(dialogue(row)), row.messages[-1].role, row.is_truncated()) == (length, "assistant", True)


@both
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda: failure(500), "HTTP 500"),
        (lambda: failure(400, "maximum context length"), "context"),
        (lambda: "", "empty"),
        (lambda: completion("Well,", finish_reason="length"), "cut off"),
    ],
)
def test_the_users_failure_leaves_the_row_unscored(model_server, processor, reply, cause):
    user = with_customer(model_server, "Cancel it.", *(reply() for _ in range(3)))

    (row,) = play(processor(user), model_server, [customer_row()])

    assert cause in row.get_unscored_cause()


def test_a_row_without_a_goal_is_unscored(model_server):
    (row,) = play(outside(with_customer(model_server)), model_server, [customer_row(persona="Ada")])

    assert "no goal" in row.get_unscored_cause()


def test_a_run_resumes_only_with_the_same_user(model_server):
    def run(script, **settings):
        processor = ExternalAgentProcessor(one_call, user=SimulatedUser(script=script))
        rows = [question("1+1", row_id="q")]
        return run_one(lambda row: 1.0, rows, model_server, Settings(**settings), rollout_processor=processor)

    first = run(["2+2"]).experiment.experiment_id
    run(["2+2"], resume=first)
    assert len(model_server.requests) == 2
    with pytest.raises(ConfigurationError, match=r"rollout_processor\.user"):
        run(["3+3"], resume=first)


@pytest.mark.parametrize(
    "arguments",
    [
        {"completion_params": {}},
        {"completion_params": "m", "script": ["a"]},
        {"goal": "g"},
        {"script": "a"},
        {"max_turns": 0},
    ],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ConfigurationError):
        SimulatedUser(**arguments)
