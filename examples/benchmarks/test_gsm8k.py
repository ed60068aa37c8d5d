from eval_protocol import evaluation_test, scorers

PROMPT = "Work through the problem. End with a line of the form `Answer: NUMBER`."


@evaluation_test(
    input_dataset=["hf://openai/gsm8k?config=main&split=test"],
    completion_params=[{"model": "openai/gpt-6-luna", "system_prompt": PROMPT}],
)
def test_gsm8k(row):
    """Word problems. The dataset's `answer` is a worked solution that ends in the number."""
    return scorers.numeric(row)
