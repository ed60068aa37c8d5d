"""`ep train` teaches a tiny model tasks that it can learn only if every sample, or every image, reaches the loss."""

import json

import pytest
from click.testing import CliRunner

from eval_protocol.cli import main
from tests.training.vision_models import write_vision_model

pytestmark = pytest.mark.real

AGENT = """
import json

from openai import OpenAI

from eval_protocol import EvaluationRow, ExternalAgentProcessor, Message, evaluation_test

def agent(client, model, request):
    def ask(*chat):
        return client.chat.completions.create(model=model, messages=chat).choices[0].message.content.strip()

    first, second = request.split()[-2:]
    helpers = ask({"role": "system", "content": "up"}, {"role": "user", "content": second})
    return [ask({"role": "user", "content": first}), helpers]

client = OpenAI(api_key="made-up")

def run(row, endpoint):
    own = client.with_options(base_url=endpoint.base_url, api_key=endpoint.api_key)
    return json.dumps(agent(own, endpoint.model, row.messages[-1].text))

COLOURS = ["red", "blue"]
OWN, HELPERS = {"red": "left", "blue": "right"}, {"red": "up", "blue": "down"}
ROWS = [
    EvaluationRow(messages=[Message(role="user", content=f"{n} {a} {b}")], ground_truth=[OWN[a], HELPERS[b]])
    for n in range(25) for a in COLOURS for b in COLOURS
]

@evaluation_test(
    input_rows=[ROWS],
    completion_params=[{"model": "openai/replaced", "temperature": 0, "max_tokens": 1}],
    rollout_processor=ExternalAgentProcessor(run),
)
def test_task(row):
    return json.loads(row.get_answer()) == row.ground_truth
"""

PICTURE = '''
import random

from PIL import Image

from eval_protocol import evaluation_test
from eval_protocol.environments import image_part
from eval_protocol.rollouts import EnvironmentRolloutProcessor
from tests.training.tiny import ANSWERS, numbered_rows

class Curtain:
    """Whatever is said first, it opens on a picture, which has its own shade in each episode."""

    def reset(self, seed):
        source = random.Random(seed)
        self.colour, self.is_open = source.choice(list(ANSWERS)), False
        strong, weak = source.randint(150, 255), source.randint(0, 80)
        self.shade = (strong, weak, weak) if self.colour == "red" else (weak, weak, strong)
        return "up"

    def step(self, reply):
        if self.is_open:
            return "", float(reply.strip() == ANSWERS[self.colour]), True
        self.is_open = True
        return self.shade, 0, False

def shown(observation, step, history):
    return observation if step == 1 else [image_part(Image.new("RGB", (16, 16), tuple(observation)))]

@evaluation_test(
    input_rows=[numbered_rows(120)],
    completion_params=[{"model": "openai/replaced", "temperature": 0, "max_tokens": 1}],
    rollout_processor=EnvironmentRolloutProcessor(Curtain, prompt_builder=shown),
)
def test_task(row):
    return row.get_total_reward()
'''


def check_it_learns(folder, name, source, model, arguments):
    (folder / f"{name}.py").write_text(source)
    command = [
        "train",
        f"{folder / name}.py::test_task",
        "--model",
        model,
        "--output",
        str(folder / "adapter"),
        "--json",
    ]
    result = CliRunner().invoke(main, [*command, *arguments.split()], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    before, after = (report[when]["summary"] for when in ("before", "after"))
    assert after["scored"] == len(report["held_out"]) >= 20
    assert before["score"] < 0.6
    assert after["score"] > 0.9


def test_an_agent_learns_when_it_and_its_sub_agent_must_both_be_right(word_model, tmp_path):
    sizes = "--set per_device_train_batch_size=64 --set num_generations=16"
    check_it_learns(tmp_path, "agent_eval", AGENT, word_model, f"--steps 36 --set learning_rate=3e-3 {sizes}")


def test_a_vision_model_learns_an_answer_that_is_only_in_the_environments_picture(tmp_path):
    model = write_vision_model(tmp_path / "model")
    sizes = "--set per_device_train_batch_size=32"
    check_it_learns(tmp_path, "picture_eval", PICTURE, model, f"--steps 15 --set learning_rate=3e-3 {sizes}")
