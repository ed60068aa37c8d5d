"""A judge grades a shop's replies. They are samples, model-written and model-labelled: returns are due for 30 days."""

from pathlib import Path

from eval_protocol import NoOpRolloutProcessor, evaluation_test, scorers

HERE = Path(__file__).parent
RUBRIC = (HERE / "rubric.txt").read_text()


@evaluation_test(input_dataset=[HERE / "replies.jsonl"], rollout_processor=NoOpRolloutProcessor())
async def test_replies(row):
    return await scorers.judge(row, RUBRIC, "openai/gpt-5.4-mini")
