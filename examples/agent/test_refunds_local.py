"""The same shop for a small local model, which makes no native tool calls. It needs no key, and can be trained."""

from pathlib import Path
from typing import Literal

from eval_protocol import OpenEnvRolloutProcessor, evaluation_test, scorers
from eval_protocol.actions import CallFormat

HERE = Path(__file__).parent
PROMPT = "You handle refunds. Look the order up. Refund it if it is inside the return window, and otherwise decline."
CALLS = CallFormat(
    {"look_up_order": {}, "refund": {"message": Literal["Done."]}, "decline": {"message": Literal["Sorry."]}}
)


@evaluation_test(
    input_dataset=[HERE / "requests.jsonl"],
    completion_params=[
        {
            "model": "hf/HuggingFaceTB/SmolLM2-135M-Instruct",
            "system_prompt": PROMPT,
            "temperature": 1.0,
            "max_tokens": 24,
        }
    ],
    rollout_processor=OpenEnvRolloutProcessor(env_app=HERE / "shop.py", action_format=CALLS, constrain=True),
    steps=3,
)
def test_decisions(row):
    """Does the agent decide by the shop's rule? A blind guess is right half of the time."""
    return scorers.environment_win(row)
