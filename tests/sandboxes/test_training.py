import json

import pytest

from eval_protocol import AgentRolloutProcessor, evaluation_test
from eval_protocol.sandboxes import HarborTasks, Sandbox
from eval_protocol.training import prepare_training
from tests.sandboxes.test_harbor import EXAMPLE
from tests.training.conftest import *  # noqa: F403 - its fixtures
from tests.training.tiny import episodes, first_batch, sampled_only


@pytest.mark.real
def test_a_harbor_tasks_reward_reaches_the_trainer(containers, trainer_for, byte_model, script_replies):
    call = {"name": "bash", "arguments": {"command": "if [ -e /tmp/right ]; then echo 2; fi >errors.txt"}}
    call = f"<tool_call>{json.dumps(call)}</tool_call>"
    script_replies(lambda prompt: "Done." if "tool\n" in prompt else call)
    # One episode of the two finds that file.
    files = iter([{"/tmp/right": ""}, {}])
    tasks = HarborTasks(EXAMPLE, Sandbox(backend="podman", files=lambda row: next(files)))
    processor = AgentRolloutProcessor(sandbox=tasks, final_state=tasks.verify)
    function = evaluation_test(input_rows=[tasks.rows()], rollout_processor=processor)(lambda row: tasks.score(row))
    sizes = {"per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 300}
    trainer = trainer_for(prepare_training(function), byte_model, **sizes)

    decode = trainer.processing_class.decode
    sampled = {e.eval_score: decode(sampled_only(e.completion_ids, e.env_mask)) for e in episodes(first_batch(trainer))}

    assert sampled == dict.fromkeys([0, 1], f"{call}<|im_end|>Done.<|im_end|>")
