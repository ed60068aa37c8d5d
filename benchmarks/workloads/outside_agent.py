"""The conversations of episodes.py, played by the agent at AGENT_URL. A call on the wrong row fails the run."""

import os

from eval_protocol import ExternalAgentProcessor, evaluation_test


@evaluation_test(
    input_dataset=["rows.jsonl"],
    completion_params=[{"model": "openai/scripted", "api_base": os.environ["MODEL_URL"]}],
    rollout_processor=ExternalAgentProcessor(url=os.environ["AGENT_URL"]),
    max_concurrent_rollouts=int(os.environ["AT_ONCE"]),
)
def test_outside_agent(row):
    calls = row.get_calls()
    assert [call.parent for call in calls] == [None, *range(9)]
    assert all(call.messages[-1].text.startswith(f"What is {int(row.ground_truth) - 7} +") for call in calls)
    return row.get_answer() == row.ground_truth
