from pathlib import Path

from eval_protocol import AgentRolloutProcessor, evaluation_test
from eval_protocol.sandboxes import Sandbox


async def try_it(row, world):
    """What the agent's program prints for each input, which the agent has not seen."""
    inputs = row.input_metadata.dataset_info["inputs"]
    return [(await world.exec("python3 main.py", stdin=text, timeout=10)).stdout.strip() for text in inputs]


@evaluation_test(
    input_dataset=[Path(__file__).with_name("tasks.jsonl")],
    completion_params=[{"model": "openai/gpt-6-luna"}],
    rollout_processor=AgentRolloutProcessor(sandbox=Sandbox(backend="bubblewrap"), final_state=try_it),
    steps=20,
    passed_threshold=0.6,
)
def test_coding(row):
    return row.get_final_state() == row.ground_truth
