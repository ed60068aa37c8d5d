from eval_protocol import evaluation_test, scorers

PROMPT = "Choose the right option. End with a line of the form `Answer: LETTER`."


@evaluation_test(
    input_dataset=["hf://cais/mmlu?config=all&split=test"],
    completion_params=[{"model": "openai/gpt-6-luna", "system_prompt": PROMPT}],
)
def test_mmlu(row):
    """Multiple choice. `ep report --by subject` splits the score."""
    return scorers.multiple_choice(row)
