"""Episodes of TURNS steps, in which the question comes back with 200 characters of padding, or from ECHO_URL."""

import os

from eval_protocol import EnvironmentRolloutProcessor, OpenEnvRolloutProcessor, evaluation_test


class Repeat:
    async def reset(self, row):
        self.observation = row.messages[0].text + " Think again." * 16
        return self.observation

    async def step(self, reply):
        return self.observation, 0.0, False


def processor():
    if url := os.environ.get("ECHO_URL"):
        parser = (lambda text: {"message": text}) if os.environ.get("PARSER") else None
        return OpenEnvRolloutProcessor(env_base_url=url, action_parser=parser)
    return EnvironmentRolloutProcessor(Repeat)


@evaluation_test(
    input_dataset=["rows.jsonl"],
    completion_params=[{"model": "openai/scripted", "api_base": os.environ["MODEL_URL"]}],
    rollout_processor=processor(),
    steps=int(os.environ["TURNS"]),
    max_concurrent_rollouts=int(os.environ["AT_ONCE"]),
)
def test_episodes(row):
    steps = [message.control_plane_step for message in row.get_assistant_messages()]
    assert sum(step["observation"] is not None for step in steps) == int(os.environ["TURNS"])
    return row.get_answer() == row.ground_truth
