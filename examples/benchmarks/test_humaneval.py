from eval_protocol import evaluation_test, scorers
from eval_protocol.sandboxes import Sandbox

PROMPT = "Finish the last function. Reply with the whole of it, in a Python code block."
SANDBOX = Sandbox(backend="bubblewrap")


@evaluation_test(
    input_dataset=["hf://openai/openai_humaneval?split=test"],
    completion_params=[{"model": "openai/gpt-6-luna", "system_prompt": PROMPT}],
)
async def test_humaneval(row):
    """Code against the dataset's `test`. The prompt runs first, since it holds imports and helpers."""
    return await scorers.code_tests(row, setup=row.get_question(), sandbox=SANDBOX)
