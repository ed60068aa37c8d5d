"""Episodes of TURNS turns of about 250 characters. With CUSTOM, a second model has a conversation of its own."""

import os

from eval_protocol import EnvironmentRolloutProcessor, Message, evaluation_test
from eval_protocol.rollouts import RolloutProcessor

TURNS, CUSTOM = int(os.environ["TURNS"]), bool(os.environ.get("CUSTOM"))
PROVIDER = os.environ.get("PROVIDER", "openai")
PADDING = " Think again." * 19


class Counting:
    async def reset(self):
        self.turn = 0
        return PADDING

    async def step(self, reply):
        self.turn += 1
        return f"{self.turn}{PADDING}", 0.0, False


class TwoConversations(RolloutProcessor):
    async def rollout(self, row, config):
        policy = config.policy_factory(row, config.completion_params)
        user = config.policy_factory(row, config.completion_params, role="user")
        aside = []
        for turn in range(TURNS):
            aside.append(Message(role="user", content=f"Aside {turn}{PADDING}"))
            aside.append((await user.complete(aside)).message)
            row.messages.append(Message(role="user", content=f"{turn}{PADDING}"))
            row.messages.append((await policy.complete(row.messages)).message)
        return row


@evaluation_test(
    input_dataset=["rows.jsonl"],
    completion_params=[{"model": f"{PROVIDER}/scripted", "api_base": os.environ["MODEL_URL"]}],
    rollout_processor=TwoConversations() if CUSTOM else EnvironmentRolloutProcessor(Counting),
    steps=TURNS,
    max_concurrent_rollouts=int(os.environ["AT_ONCE"]),
)
def test_conversations(row):
    calls = row.get_calls()
    assert [call.role for call in calls] == (["user", "policy"] if CUSTOM else ["policy"]) * TURNS
    assert all((call.tokens is not None) == (PROVIDER == "vllm") for call in calls)
    return row.get_answer() == row.ground_truth
