"""An image reaches the loss, or is refused by name."""

import pytest
import torch
from datasets import Dataset
from PIL import Image

from eval_protocol import EvaluationRow, InputMetadata, Message
from eval_protocol.environments import image_part
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.pytest.integrations.openenv_trl import create_openenv_rollout_func
from eval_protocol.rollouts import EnvironmentRolloutProcessor
from eval_protocol.training import prepare_training
from tests.support.tiny_model import write_tiny_vision_model
from tests.training.tiny import Colours, colour_eval, first_batch, grpo, stored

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


def largest_logprob_gap(trainer):
    """Trains, and compares the logprobs that we returned with those that TRL's loss is computed from."""
    gaps, compute_loss = [], trainer.compute_loss

    def watched(model, inputs, **kwargs):
        ids, mask = (torch.cat([inputs[f"prompt_{n}"], inputs[f"completion_{n}"]], 1) for n in ("ids", "mask"))
        images = {name: inputs[name] for name in ("pixel_values", "num_images")}
        own = trainer._get_per_token_logps_and_entropies(model, ids, mask, inputs["completion_ids"].size(1), **images)
        counted = inputs["completion_mask"] * inputs["tool_mask"]
        gaps.append(((own[0] - inputs["sampling_per_token_logps"]) * counted).abs().max().item())
        return compute_loss(model, inputs, **kwargs)

    trainer.compute_loss = watched
    trainer.train()
    return max(gaps)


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
def test_an_environments_image_is_refused_by_name(trainer_for, vision_model, turn):
    def prompt_builder(observation, step, history):
        return [image_part(picture(observation))] if step == turn else observation

    function = colour_eval(rollout_processor=EnvironmentRolloutProcessor(Colours, prompt_builder=prompt_builder))
    with pytest.raises(ConfigurationError, match=r"image \(image_url\).*EpisodeGRPOTrainer"):
        first_batch(trainer_for(prepare_training(function), vision_model))
