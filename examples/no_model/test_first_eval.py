from pathlib import Path

from eval_protocol import EvaluationRow, NoOpRolloutProcessor, evaluation_test


@evaluation_test(
    input_dataset=[Path(__file__).with_name("questions.jsonl")],
    # This scores the sample replies in the dataset. To have a model answer, replace the next line with:
    # completion_params=[{"model": "openai/gpt-6-luna"}],
    rollout_processor=NoOpRolloutProcessor(),
    passed_threshold=0.5,
)
def test_first_eval(row: EvaluationRow) -> bool:
    """Does the reply contain the expected answer?"""
    return row.ground_truth.lower() in row.get_answer().lower()
