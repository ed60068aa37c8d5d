from pathlib import Path

from eval_protocol import EvaluationRow, evaluation_test


@evaluation_test(
    input_dataset=[Path(__file__).with_name("questions.jsonl")],
    completion_params=[{"model": "hf/HuggingFaceTB/SmolLM2-135M-Instruct", "temperature": 0, "max_tokens": 32}],
    passed_threshold=0.5,
)
def test_first_eval(row: EvaluationRow) -> bool:
    """Does the reply contain the expected answer?"""
    return row.ground_truth.lower() in row.get_answer().lower()
