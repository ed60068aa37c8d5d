from pathlib import Path

from eval_protocol import OpenEnvRolloutProcessor, evaluation_test, scorers
from eval_protocol.actions import RegexFormat

HERE = Path(__file__).parent
# BrowserGym pins an old Playwright, so the server has its own environment: make .venvs/miniwob/.ready
SERVER = [HERE.parents[1] / ".venvs/miniwob/bin/python", HERE / "server.py", "{port}"]
ACTION = RegexFormat(
    r"click\('[0-9]{1,3}'\)|(?:fill|select_option)\('[0-9]{1,3}', '[^'\n]{0,40}'\)",
    "click('ID'), fill('ID', 'text') or select_option('ID', 'option'), where ID is an element's number",
)


@evaluation_test(
    input_dataset=[HERE / "tasks.jsonl"],
    completion_params=[{"model": "hf/HuggingFaceTB/SmolLM2-135M-Instruct", "max_tokens": 32}],
    # For a model that can see, add images=True.
    rollout_processor=OpenEnvRolloutProcessor(
        env_command=SERVER, action_format=ACTION, constrain=True, request_timeout_s=120
    ),
    steps=3,
)
def test_miniwob(row):
    """Is the task on the page completed?"""
    return scorers.environment_win(row)
