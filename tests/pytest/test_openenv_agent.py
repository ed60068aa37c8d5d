"""The agent example. In the default suite, both the agent and the judge are scripted."""

import pytest

from eval_protocol import OpenEnvRolloutProcessor, run_evaluation
from tests.environments import solvers
from tests.environments.support import calls, load_example, replies, texts
from tests.support.model_server import last_text


@pytest.fixture
def serve_agent(model_server, monkeypatch):
    monkeypatch.setenv("JUDGE_MODEL", "openai/judge")
    monkeypatch.setenv("EP_LLM_BASE_URL", model_server.url)

    def judge(request):
        return "VERDICT: PASS" if "Thank you for writing" in last_text(request) else "VERDICT: FAIL"

    def serve(agent):
        model_server.script = lambda request: (judge if request["model"] == "judge" else agent)(request)

    return serve


def test_the_example_passes_with_a_careful_agent(serve_agent, monkeypatch):
    monkeypatch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)
    serve_agent(solvers.support_agent)
    (result,) = run_evaluation(load_example("agent/test_refunds.py")["test_refunds"])

    assert (result.passed, result.summary.scored, result.summary.score) == (True, 16, 1)
    row = next(result.rows())
    assert [tool["function"]["name"] for tool in row.tools] == ["look_up_order", "refund", "decline"]
    assert texts(row, "tool") == ["Delivered 3 days ago, which is inside the return window.", "Refunded."]


@pytest.mark.parametrize(
    ("reply", "score"), [(calls(("refund", {"message": "."}), ("decline", {"message": "."})), 0.35), ("No.", 0)]
)
def test_trying_both_decisions_or_making_none_is_scored_and_fails(serve_agent, reply, score):
    serve_agent(replies(reply))
    shop = OpenEnvRolloutProcessor(env_app=load_example("agent/shop.py")["app"])
    (result,) = run_evaluation(
        load_example("agent/test_refunds.py")["test_refunds"], rollout_processor=shop, max_dataset_rows=2
    )
    assert (result.passed, result.summary.scored, result.summary.score) == (False, 2, pytest.approx(score))


@pytest.mark.real
def test_smollm2_makes_only_valid_calls():
    (result,) = run_evaluation(load_example("agent/test_refunds_local.py")["test_decisions"], max_dataset_rows=8)

    assert result.summary.scored == 8
    actions = [
        message.control_plane_step["action"] for row in result.rows() for message in row.get_assistant_messages()
    ]
    assert {action["tool_name"] for action in actions} <= {"look_up_order", "refund", "decline"}
