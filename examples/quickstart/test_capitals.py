from pathlib import Path

from eval_protocol import evaluation_test


@evaluation_test(
    input_dataset=[Path(__file__).with_name("capitals.jsonl")],
    completion_params=[{"model": "hf/HuggingFaceTB/SmolLM2-135M-Instruct", "temperature": 0, "max_tokens": 32}],
    passed_threshold=0.3,
)
def test_capitals(row):
    """Does the answer name the capital?"""
    return row.ground_truth.lower() in row.get_answer().lower()
