"""Harbor tasks as an eval. Needs podman, and a model: pytest examples/harbor"""

from pathlib import Path

from eval_protocol import AgentRolloutProcessor, evaluation_test
from eval_protocol.sandboxes import HarborTasks, Sandbox

tasks = HarborTasks(Path(__file__).with_name("tasks"), Sandbox(backend="podman"))


@evaluation_test(
    input_rows=[tasks.rows()],
    completion_params=[{"model": "openai/gpt-6-luna"}],
    rollout_processor=AgentRolloutProcessor(sandbox=tasks, final_state=tasks.verify),
)
def test_terminal(row):
    return tasks.score(row)
