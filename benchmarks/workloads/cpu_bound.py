"""A scorer that does a fixed amount of pure Python work."""

import os

from eval_protocol import evaluation_test


@evaluation_test(
    input_dataset=["rows.jsonl"], completion_params=[{"model": "openai/scripted", "api_base": os.environ["MODEL_URL"]}]
)
def test_cpu_bound(row):
    sum(number * number % 7 for number in range(3_000_000))
    return row.get_answer() == row.ground_truth
