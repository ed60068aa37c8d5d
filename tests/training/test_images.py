"""An image reaches the loss, or is refused by name."""

import pytest
import torch
from datasets import Dataset
from PIL import Image

from eval_protocol import EvaluationRow, InputMetadata, Message
from eval_protocol.environments import image_part
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies import image_urls
from eval_protocol.pytest.integrations.openenv_trl import create_openenv_rollout_func
from eval_protocol.rollouts import AgentRolloutProcessor, EnvironmentRolloutProcessor
from eval_protocol.training import prepare_training
from tests.support.tiny_model import write_tiny_vision_model
from tests.training.split_episodes import episode_trainer, largest_logprob_gap, place_of
from tests.training.tiny import Colours, colour_eval, first_batch, grpo, numbered_rows, stored
from tests.training.vision_models import gemma, idefics, llava, write_vision_model

TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:"
    "{% for part in message.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
    "<|im_end|>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


@pytest.fixture(scope="module")
def vision_model(tmp_path_factory):
    return str(write_tiny_vision_model(tmp_path_factory.mktemp("vision"), chat_template=TEMPLATE))


def picture(colour):
    return Image.new("RGB", (32, 32), colour)


def showing(colour):
    content = [{"type": "text", "text": "Look:"}, image_part(picture(colour))]
    return EvaluationRow(messages=[Message(role="user", content=content)], input_metadata=InputMetadata(row_id=colour))


def test_a_rows_images_reach_the_loss_over_two_turns_and_past_a_failed_episode(trainer_for, vision_model):
    function = colour_eval(
        lambda row: 1 / row.execution_metadata.run_index,
        input_rows=[[showing("red"), showing("blue")]],
        completion_params=[{"max_tokens": 30}],
    )
    assert largest_logprob_gap(trainer_for(prepare_training(function), vision_model, max_completion_length=99)) < 1e-3
    rows = stored()[1]
    assert sorted(row.get_outcome() for row in rows) == ["error"] * 2 + ["scored"] * 6
    assert {row.get_steps() for row in rows} == {2}


def test_a_plain_datasets_images_reach_the_loss(vision_model, colour_url, tmp_path):
    prompts = [[{"role": "user", "content": "Look."}]] * 2
    arguments = {
        "train_dataset": Dataset.from_dict({"prompt": prompts, "image": [picture("red"), picture("blue")]}),
        "rollout_func": create_openenv_rollout_func(
            None, None, lambda text: {"message": text}, env_base_url=colour_url, completion_params={"max_tokens": 2}
        ),
        "reward_funcs": lambda eval_score, **kwargs: eval_score,
    }
    assert largest_logprob_gap(grpo(vision_model, tmp_path, arguments)) < 1e-3
    assert len({row.input_metadata.row_id for row in stored()[1]}) == 2


@pytest.mark.parametrize("turn", [1, 2])
def test_a_plain_trainer_refuses_an_environments_image_by_name(trainer_for, vision_model, turn):
    def prompt_builder(observation, step, history):
        return [image_part(picture(observation))] if step == turn else observation

    function = colour_eval(rollout_processor=EnvironmentRolloutProcessor(Colours, prompt_builder=prompt_builder))
    with pytest.raises(ConfigurationError, match=r"image \(image_url\).*EpisodeGRPOTrainer"):
        first_batch(trainer_for(prepare_training(function), vision_model))


@pytest.mark.parametrize("step_by_step", [False, True])
@pytest.mark.parametrize("family", [llava, gemma, idefics])
def test_an_environments_images_reach_the_loss(tmp_path, family, step_by_step):
    """Episodes have no image, one or two, and the one without a score has none."""

    def prompt_builder(observation, step, history):
        return [image_part(picture(observation))] if step > 1 and observation == "red" else observation

    function = colour_eval(
        lambda row: 1 / place_of(row),
        input_rows=[numbered_rows(8, turns=3)],
        completion_params=[{"max_tokens": 3}],
        rollout_processor=EnvironmentRolloutProcessor(Colours, prompt_builder=prompt_builder),
    )
    model, sizes = (
        write_vision_model(tmp_path / "model", family),
        {"per_device_train_batch_size": 16, "num_generations": 2},
    )
    trainer = episode_trainer(
        model, tmp_path, prepare_training(function).trainer_kwargs, step_by_step=step_by_step, **sizes
    )
    seeing = next(weight for name, weight in trainer.model.named_parameters() if "patch_embedding.weight" in name)
    before = seeing.clone()
    assert largest_logprob_gap(trainer) < 1e-3
    assert not torch.equal(before, seeing)
    assert {sum(map(len, map(image_urls, row.messages))) for row in stored()[1]} == {0, 1, 2}


def test_a_tools_image_reaches_the_loss_beside_the_rows_own(tmp_path, script_replies):
    calls = "{% for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
    tools = "{{ tools | map(attribute='function.name') | join if tools }}"
    template = tools + TEMPLATE.replace("<|im_end|>", calls + "<|im_end|>")
    call = '<tool_call>{"name": "screenshot", "arguments": {}}</tool_call>'
    script_replies(lambda prompt: "Green." if "tool:" in prompt else call)

    def screenshot():
        """Shows the screen."""
        return image_part(picture("green"))["image_url"]["url"]

    function = colour_eval(
        lambda row: row.execution_metadata.run_index,
        input_rows=[[showing("red"), showing("blue")]],
        completion_params=[{"max_tokens": 99}],
        rollout_processor=AgentRolloutProcessor(tools=[screenshot], images=True),
    )
    model = write_tiny_vision_model(tmp_path / "model", chat_template=template)
    trainer = episode_trainer(model, tmp_path, prepare_training(function).trainer_kwargs, max_completion_length=300)
    assert largest_logprob_gap(trainer) < 1e-3
    assert {sum(map(len, map(image_urls, row.messages))) for row in stored()[1]} == {2}
