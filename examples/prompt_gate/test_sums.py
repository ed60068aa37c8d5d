from pathlib import Path

from eval_protocol import EvaluateResult, EvaluationRow, evaluation_test, scorers

HERE = Path(__file__).parent


@evaluation_test(
    input_dataset=[HERE / "sums.csv"],
    completion_params=[
        {
            "model": "hf/HuggingFaceTB/SmolLM2-135M-Instruct",
            "system_prompt": (HERE / "prompt.txt").read_text().strip(),
            "temperature": 0,
            "max_tokens": 16,
        }
    ],
)
def test_sums(row: EvaluationRow) -> EvaluateResult:
    """Is the last number of the reply the sum?"""
    return scorers.numeric(row)
