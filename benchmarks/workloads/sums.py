"""One question, one answer. The same file runs here and on eval-protocol 0.3.33."""

import os

from eval_protocol import EvaluateResult, EvaluationRow, SingleTurnRolloutProcessor, evaluation_test


@evaluation_test(
    input_dataset=["rows.jsonl"],
    completion_params=[{"model": "openai/scripted", "api_base": os.environ["MODEL_URL"], "api_key": "none"}],
    rollout_processor=SingleTurnRolloutProcessor(),
    max_concurrent_rollouts=int(os.environ["AT_ONCE"]),
)
def test_sums(row: EvaluationRow) -> EvaluationRow:
    row.evaluation_result = EvaluateResult(score=float(row.messages[-1].content == row.ground_truth))
    return row
