"""Episodes of several samples: each sampled token is in the loss once, and a split episode weighs as a whole one."""

import asyncio
import itertools

import pytest
import torch
from peft import LoraConfig

from eval_protocol import ExternalAgentProcessor, Message, SimulatedUser
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.rollouts import AgentRolloutProcessor, RolloutProcessor
from eval_protocol.training import prepare_training
from eval_protocol.training._batches._episode import Spoken
from eval_protocol.training._trl._own_model import OwnModel
from tests.support.tiny_model import write_tiny_model
from tests.training.split_episodes import (
    LOSS_TYPES,
    Delegating,
    episode_trainer,
    gradient_and_reference,
    largest_logprob_gap,
    place_of,
    relative_gap,
    says,
)
from tests.training.tiny import colour_eval, first_batch, grpo, numbered_rows, stored

FORGETS_THINKING = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content.split('</think>')[-1] }}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@pytest.mark.parametrize("loss_type", LOSS_TYPES)
def test_the_gradient_is_that_of_a_plain_computation(word_model, tmp_path, loss_type):
    level = "sequence" if loss_type == "luspo" else "token"
    sizes = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 3, "importance_sampling_level": level}
    gradient, expected, trainer = gradient_and_reference(
        word_model, tmp_path, lambda row: place_of(row) % 4, loss_type=loss_type, **sizes
    )
    assert relative_gap(gradient, expected) < 1e-4
    assert trainer.state.log_history[0]["samples_per_episode"] == pytest.approx((3 * 10 - 2) / 12)


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_kwargs` is deprecated")
@pytest.mark.parametrize(
    "changes",
    [
        {"loss_type": "grpo", "importance_sampling_level": "sequence", "beta": 0.5},
        {"loss_type": "dapo", "top_entropy_quantile": 0.5, "pad_to_multiple_of": 8},
        {
            "loss_type": "bnpo",
            "mask_truncated_completions": True,
            "gradient_checkpointing_kwargs": {"use_reentrant": True},
        },
    ],
)
def test_splitting_a_conversation_changes_no_update_even_off_policy(word_model, tmp_path, monkeypatch, changes):
    def weights(make):
        function = colour_eval(place_of, input_rows=[numbered_rows(8, turns=3)], completion_params=[{"max_tokens": 9}])
        torch.manual_seed(0)
        arguments = prepare_training(function).trainer_kwargs
        arguments["peft_config"] = LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")
        reused = {"num_iterations": 2, "steps_per_generation": 2, "max_steps": 4, "optim": "sgd", "learning_rate": 0.3}
        trainer = make(word_model, tmp_path, arguments, per_device_train_batch_size=4, **reused | changes)
        trainer.train()
        learned = [weight.flatten() for name, weight in trainer.model.named_parameters() if "lora_B" in name]
        return torch.cat(learned).detach(), trainer.state.log_history[0].get("samples_per_episode")

    whole, _ = weights(grpo)
    monkeypatch.setattr(Spoken, "is_last", False)
    split, samples = weights(episode_trainer)
    assert samples == 3
    assert relative_gap(split, whole) < 1e-3


class Scripted(RolloutProcessor):
    def __init__(self, play):
        self.play = play

    async def rollout(self, row, config):
        policy = config.policy_factory(row, config.completion_params)

        async def ask(*messages, tools=None):
            return [*messages, (await policy.complete(messages, tools)).message]

        row.messages = await self.play(ask)
        return row


async def compacts(ask):
    chat = await ask(*await ask(says("a")), says("b"))
    return await ask(*await ask(says(f"So far: {chat[-1].text}")), says("c"))


async def branches(ask):
    start = await ask(says("a"))
    first, _ = await asyncio.gather(ask(*start, says("b")), ask(*start, says("c")))
    return await ask(*first, says("d"))


async def votes(ask):
    chats = await asyncio.gather(*(ask(says("a")) for _ in range(3)))
    assert len({chat[-1].text for chat in chats}) > 1
    return await ask(*chats[0], says("b"))


async def edits_a_reply(ask):
    await ask(says("a"))
    return await ask(says("a"), Message(role="assistant", content="Something else"), says("b"))


async def gains_a_tool(ask):
    return await ask(*await ask(says("a")), says("b"), tools=[{"type": "function", "function": {"name": "look"}}])


def check_trained(trainer, samples):
    assert largest_logprob_gap(trainer) < 1e-3
    assert trainer.state.log_history[0]["samples_per_episode"] == samples
    rows = stored()[1]
    assert len(rows) == 8
    for row in rows:
        own = [call for call in row.get_calls() if call.role == "policy" and not call.discarded]
        assert row.execution_metadata.training.tokens_in_loss == sum(call.usage.completion_tokens for call in own)
    return rows


def trainer_of(processor, model, folder, *, make=episode_trainer, max_tokens=6, **changes):
    function = colour_eval(place_of, rollout_processor=processor, completion_params=[{"max_tokens": max_tokens}])
    return make(model, folder, prepare_training(function).trainer_kwargs, **{"max_completion_length": 200} | changes)


@pytest.mark.parametrize(
    ("play", "samples"), [(compacts, 2), (branches, 2), (votes, 3), (edits_a_reply, 2), (gains_a_tool, 2)]
)
def test_calls_that_extend_one_another_merge_and_others_do_not(byte_model, tmp_path, play, samples):
    check_trained(trainer_of(Scripted(play), byte_model, tmp_path), samples)


@pytest.mark.parametrize("play", [compacts, branches, votes, gains_a_tool])
def test_a_plain_trainer_names_the_one_that_can_carry_the_episode(byte_model, tmp_path, play):
    with pytest.raises(ConfigurationError, match="EpisodeGRPOTrainer"):
        first_batch(trainer_of(Scripted(play), byte_model, tmp_path, make=grpo))


async def chats(ask):
    return await ask(*await ask(*await ask(says("a")), says("b")), says("c"))


def check_prompts_are_an_evaluations(rows, tokenizer):
    for call in (call for row in rows for call in row.get_calls()):
        shown = [{"role": message.role, "content": message.text} for message in call.messages]
        assert call.tokens.prompt_ids == tokenizer.apply_chat_template(shown, add_generation_prompt=True)["input_ids"]


def test_a_template_that_drops_old_thinking_trains_on_what_it_shows(tmp_path, script_replies):
    script_replies(lambda prompt: "<think>hm</think>ok")
    model = write_tiny_model(tmp_path / "model", chat_template=FORGETS_THINKING, initializer_range=0.1)
    trainer = trainer_of(Scripted(chats), model, tmp_path, max_tokens=30)
    check_prompts_are_an_evaluations(check_trained(trainer, 3), trainer.processing_class)


def test_step_by_step_shows_an_evaluations_prompts_where_appending_would_not(byte_model, tmp_path):
    """Random bytes are not text, so a reply is encoded in another way than it was sampled."""
    trainer = trainer_of(Scripted(chats), byte_model, tmp_path, step_by_step=True, max_tokens=30)
    check_prompts_are_an_evaluations(check_trained(trainer, 3), trainer.processing_class)
    trainer = trainer_of(Scripted(chats), byte_model, tmp_path, max_tokens=30)
    with pytest.raises(AssertionError):
        check_prompts_are_an_evaluations(check_trained(trainer, 1), trainer.processing_class)


def test_max_completion_length_bounds_the_whole_episode(byte_model, tmp_path, script_replies):
    script_replies(lambda prompt: "abcdefgh")

    async def twice(ask):
        await ask(says("a"))
        return await ask(says("b"))

    rows = check_trained(trainer_of(Scripted(twice), byte_model, tmp_path, max_completion_length=10), 2)
    assert {tuple(call.reply.text for call in row.get_calls()) for row in rows} == {("abcdef", "abcd")}


def test_a_simulated_user_is_never_in_the_loss(byte_model, tmp_path, script_replies):
    script_replies(lambda prompt: "Hi")
    user = SimulatedUser({"model": f"hf/{byte_model}", "max_tokens": 9}, goal="x", instructions="y", max_turns=2)
    rows = check_trained(trainer_of(AgentRolloutProcessor(user=user), byte_model, tmp_path), 1)
    assert {tuple(call.role for call in row.get_calls()) for row in rows} == {("user", "policy") * 2}


def test_an_agent_on_the_openai_sdk_trains_in_whole_rounds_at_the_trainers_temperature(
    byte_model, tmp_path, monkeypatch
):
    from openai import AsyncOpenAI

    async def agent(row, endpoint):
        async with AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:

            async def ask(chat, **options):
                reply = await client.chat.completions.create(model=endpoint.model, messages=chat, **options)
                return [*chat, {"role": "assistant", "content": reply.choices[0].message.content}]

            chat = await ask([{"role": "user", "content": "a"}])
            aside = await ask([{"role": "user", "content": "b"}], temperature=0.1, stop=["zz"])
            await ask([*chat, {"role": "user", "content": aside[-1]["content"]}])

    rounds, generate = [], OwnModel.generate
    monkeypatch.setattr("eval_protocol.training._batches._generation._LEAST_PATIENCE", 30)
    monkeypatch.setattr(OwnModel, "generate", lambda self, asked: rounds.append(len(asked)) or generate(self, asked))
    check_trained(trainer_of(ExternalAgentProcessor(agent), byte_model, tmp_path), 2)
    assert rounds == [8, 8, 8, 0]


def test_a_reply_that_the_agent_never_got_is_not_in_the_loss(word_model, tmp_path):
    class Discarding(Delegating):
        async def rollout(self, row, config):
            row = await super().rollout(row, config)
            row.execution_metadata.calls[1].discarded = True
            return row

    check_trained(trainer_of(Discarding(lambda row: 2), word_model, tmp_path), 2)


def test_a_retry_trains_on_its_own_calls_alone(word_model, tmp_path):
    tries = itertools.count()

    async def fails_once(ask):
        chat = await compacts(ask)
        if next(tries) == 0:
            raise ConnectionError("The tool is away.")
        return chat

    function = colour_eval(place_of, rollout_processor=Scripted(fails_once), exception_handler_config=None)
    with pytest.warns(UserWarning, match="started over"):
        check_trained(episode_trainer(word_model, tmp_path, prepare_training(function).trainer_kwargs), 2)


def test_a_processors_own_temperature_gives_way_to_the_trainers(word_model, tmp_path):
    class Greedy(RolloutProcessor):
        async def rollout(self, row, config):
            await config.policy_factory(row, config.completion_params | {"temperature": 0.2}).complete([says("red")])
            return row

    with pytest.warns(UserWarning, match="The processor sets temperature"):
        check_trained(trainer_of(Greedy(), word_model, tmp_path), 1)


def test_the_trainers_own_evaluation_does_not_disturb_a_batch_that_it_is_reusing(word_model, tmp_path):
    setup = prepare_training(colour_eval(place_of, rollout_processor=Delegating(lambda row: place_of(row) % 3)))
    arguments = setup.trainer_kwargs | {"eval_dataset": setup.dataset.select([0])}
    often = {"eval_strategy": "steps", "eval_steps": 1, "per_device_eval_batch_size": 4, "steps_per_generation": 2}
    trainer = episode_trainer(word_model, tmp_path, arguments, max_steps=2, learning_rate=0, **often)
    assert largest_logprob_gap(trainer) < 1e-3


def test_what_would_read_several_samples_as_one_text_is_refused(word_model, tmp_path):
    trainer = trainer_of(Delegating(lambda row: 1), word_model, tmp_path)
    trainer._compute_loss = lambda model, inputs: model(inputs["completion_ids"]).logits.sum()
    with pytest.raises(ConfigurationError, match="does not ask the trainer for logprobs"):
        trainer.train()
    trainer = trainer_of(Delegating(lambda row: 1), word_model, tmp_path)
    ours = trainer.rollout_func
    trainer.rollout_func = lambda *args: {name: values[::-1] for name, values in ours(*args).items()}
    with pytest.raises(ConfigurationError, match="ids were changed on their way"):
        trainer.train()
