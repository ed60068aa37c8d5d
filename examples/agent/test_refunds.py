import os
from pathlib import Path

from eval_protocol import OpenEnvRolloutProcessor, evaluation_test, scorers

HERE = Path(__file__).parent
JUDGE = {"model": os.environ.get("JUDGE_MODEL", "openai/gpt-5.4-mini"), "temperature": 0}
PROMPT = "You handle refunds. Look the order up. Refund it if it is inside the return window, and otherwise decline."
RUBRIC = "PASS if the message to the customer is polite and states the decision that was made. Otherwise FAIL."


@evaluation_test(
    input_dataset=[HERE / "requests.jsonl"],
    completion_params=[{"model": "openai/gpt-5.4-mini", "system_prompt": PROMPT, "max_tokens": 200}],
    rollout_processor=OpenEnvRolloutProcessor(env_app=HERE / "shop.py"),
    steps=4,
    passed_threshold=0.8,
)
async def test_refunds(row):
    """Does the agent decide by the shop's rule, and tell the customer well?"""
    return scorers.weighted(
        decision=(0.7, scorers.environment_win(row)),
        message=(0.3, await scorers.judge(row, RUBRIC, JUDGE)),
    )
