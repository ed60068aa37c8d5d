"""What GRPOTrainer is given: the tokens that were sampled, their logprobs, and a mask on exactly those."""

import itertools
import re
import warnings
from dataclasses import replace

import pytest
from transformers import AutoModelForCausalLM

from eval_protocol import EvaluationRow, Message, evaluation_test
from eval_protocol.actions import ChoiceFormat, Constraint
from eval_protocol.exceptions import ConfigurationError, InternalError
from eval_protocol.rollouts import (
    AgentRolloutProcessor,
    EnvironmentRolloutProcessor,
    OpenEnvRolloutProcessor,
    RolloutProcessor,
    SingleTurnRolloutProcessor,
)
from eval_protocol.runner import run_evaluation
from eval_protocol.server._tokens import token_view
from eval_protocol.tokens import Sample
from eval_protocol.training import prepare_training
from eval_protocol.training._trl._handover import check_batch
from tests.support.tiny_model import CHAT_TEMPLATE, write_tiny_model
from tests.training.tiny import (
    WORDS,
    Colours,
    colour_eval,
    episodes,
    first_batch,
    fresh_logprobs,
    numbered_rows,
    sampled_only,
    stored,
)

END = WORDS.index("<end>")


def asks(*questions):
    return [[[Message(role="user", content=question)] for question in questions]]


def one(row):
    return 1


def test_logprobs_match_a_fresh_forward_pass(trainer_for, word_model):
    setup = prepare_training(colour_eval(completion_params=[{"max_tokens": 4}], input_rows=[numbered_rows(2, turns=3)]))
    batch = episodes(first_batch(trainer_for(setup, temperature=0.7, top_k=6)))
    model = AutoModelForCausalLM.from_pretrained(word_model)
    assert len({tuple(episode.completion_ids) for episode in batch}) == 8
    for episode in batch:
        returned = sampled_only(episode.logprobs, episode.env_mask)
        for temperature, matches in ((0.7, True), (1.0, False)):
            fresh = fresh_logprobs(model, episode.prompt_ids, episode.completion_ids, temperature)
            assert (returned == pytest.approx(sampled_only(fresh, episode.env_mask), abs=1e-3)) is matches


@pytest.mark.parametrize(
    ("max_tokens", "text", "mask"),
    [
        (5, "left up <end> user {} <end> assistant left up <end>", "1110000111"),
        (1, "left <end> user {} <end> assistant left", "1000001"),
    ],
)
def test_the_mask_is_one_on_what_was_sampled_and_a_cut_off_turn_is_closed_without_loss(
    trainer_for, script_replies, max_tokens, text, mask
):
    script_replies(lambda prompt: "left up")
    trainer = trainer_for(prepare_training(colour_eval(completion_params=[{"max_tokens": max_tokens}])))
    for episode, row in zip(episodes(first_batch(trainer)), stored()[1], strict=True):
        first, second = (message.text for message in row.get_user_messages()[:2])
        assert trainer.processing_class.decode(episode.prompt_ids) == f"user {first} <end> assistant"
        assert trainer.processing_class.decode(episode.completion_ids) == text.format(second)
        assert "".join(map(str, episode.env_mask)) == mask


def test_a_reply_is_never_encoded_again(trainer_for, byte_model):
    """Random bytes are not valid text, so decoding and encoding them would give other ids."""
    setup = prepare_training(colour_eval(completion_params=[{"max_tokens": 6}]))
    trainer = trainer_for(setup, byte_model, max_completion_length=100)
    changed = 0
    for episode, row in zip(episodes(first_batch(trainer)), stored()[1], strict=True):
        first, second = row.get_turn_tokens()
        assert sampled_only(episode.completion_ids, episode.env_mask) == first.completion_ids + second.completion_ids
        assert second.prompt_ids[: len(first.prompt_ids) + len(first.completion_ids)] == (
            first.prompt_ids + first.completion_ids
        )
        changed += trainer.processing_class.encode(row.get_assistant_messages()[0].text) != first.completion_ids
    assert changed


def test_each_of_eight_episodes_continues_its_own_context_with_its_own_tool_result(
    trainer_for, byte_model, script_replies
):
    tickets = itertools.count(100)

    def draw() -> int:
        """Draw a ticket."""
        return next(tickets)

    call = '<tool_call>{"name": "draw", "arguments": {}}</tool_call>'
    script_replies(lambda prompt: (re.findall(r"tool\n(\d+)", prompt) or [call])[0])
    function = evaluation_test(input_messages=asks("A", "B"), rollout_processor=AgentRolloutProcessor([draw]))(
        lambda row: int(row.get_answer())
    )
    trainer = trainer_for(prepare_training(function), byte_model, shuffle_dataset=False, max_completion_length=200)
    batch, decode = episodes(first_batch(trainer)), trainer.processing_class.decode
    assert [re.search(r"user\n(.)", decode(episode.prompt_ids))[1] for episode in batch] == list("AAAABBBB")
    assert sorted(episode.eval_score for episode in batch) == list(range(100, 108))
    for episode in batch:
        ticket = int(episode.eval_score)
        shown = f"\n<|im_start|>tool\n{ticket}<|im_end|>\n<|im_start|>assistant\n"
        assert decode(episode.completion_ids) == f"{call}<|im_end|>{shown}{ticket}<|im_end|>"
        assert decode(sampled_only(episode.completion_ids, episode.env_mask)) == f"{call}<|im_end|>{ticket}<|im_end|>"


@pytest.mark.parametrize(("limit", "length", "turns"), [(12, 10, 2), (9, 9, 2), (2, 2, 1), (15, 15, 3)])
def test_max_completion_length_bounds_the_whole_episode(trainer_for, script_replies, limit, length, turns):
    script_replies(lambda prompt: "left up")
    setup = prepare_training(colour_eval(completion_params=[{}], input_rows=[numbered_rows(2, turns=9)]))
    batch = first_batch(trainer_for(setup, max_completion_length=limit))
    assert set(map(len, batch["completion_ids"])) == {length}
    assert {(row.get_steps(), row.is_truncated(), row.get_outcome()) for row in stored()[1]} == {
        (turns, True, "scored")
    }


def test_a_turn_that_ends_on_a_stop_string_is_not_dropped_as_cut_off(trainer_for, script_replies):
    script_replies(lambda prompt: "left up down")
    function = evaluation_test(input_messages=asks("red", "blue"), completion_params=[{"stop": "up"}])(one)
    episode = episodes(first_batch(trainer_for(prepare_training(function), mask_truncated_completions=True)))[0]
    assert (episode.completion_ids[-1], episode.env_mask) == (END, [1, 1, 0])
    assert stored()[1][0].get_answer() == "left "


def test_a_constraint_holds_in_training(trainer_for, byte_model):
    processor = SingleTurnRolloutProcessor(constraint=Constraint(regex="yes|no"))
    function = evaluation_test(input_messages=asks("A", "B"), rollout_processor=processor)(one)
    first_batch(trainer_for(prepare_training(function), byte_model))
    assert {row.get_answer() for row in stored()[1]} <= {"yes", "no"}


def test_the_trainers_settings_are_used_and_recorded_and_a_key_is_not(trainer_for, word_model):
    params = {"model": "openai/x", "api_key": "sk-very-secret", "temperature": 2.0, "seed": 1, "max_tokens": 3}
    setup = prepare_training(colour_eval(completion_params=[params]))
    batch = first_batch(trainer_for(setup, temperature=0.5, generation_kwargs={"top_k": 1}))
    assert len(set(map(tuple, batch["completion_ids"][:4]))) == 1
    recorded = stored()[1][0].input_metadata.completion_params
    assert recorded.items() >= {"model": f"hf/{word_model}", "temperature": 0.5, "top_k": 1, "max_tokens": 3}.items()
    assert "api_key" not in recorded


def test_the_trainers_seed_decides_the_samples(trainer_for):
    def sample(seed):
        setup = prepare_training(colour_eval())
        return first_batch(trainer_for(setup, seed=seed, shuffle_dataset=False))["completion_ids"]

    assert sample(1) == sample(1) != sample(2)


def look_up(word: str) -> str:
    """Look a word up."""
    return word.upper()


def parity_cases(url):
    moves = ChoiceFormat(["left", "right"])
    call = '<tool_call>{"name": "look_up", "arguments": {"word": "sky"}}</tool_call>'
    return {
        "single turn": (SingleTurnRolloutProcessor(), lambda prompt: "left"),
        "tools": (AgentRolloutProcessor([look_up]), lambda prompt: "left" if "SKY" in prompt else call),
        "own class": (
            EnvironmentRolloutProcessor(Colours, action_format=moves),
            lambda prompt: "left" if prompt.count("assistant") > 1 else "nonsense",
        ),
        "openenv": (
            OpenEnvRolloutProcessor(env_base_url=url, action_parser=lambda text: {"message": text.lower()}),
            lambda prompt: "LEFT",
        ),
    }


@pytest.mark.parametrize("kind", ["single turn", "tools", "own class", "openenv"])
def test_evaluation_and_training_build_the_same_prompts_parse_the_same_actions_and_give_the_same_score(
    trainer_for, byte_model, script_replies, colour_url, kind
):
    processor, script = parity_cases(colour_url)[kind]
    script_replies(script)
    function = evaluation_test(
        input_messages=[[[Message(role="user", content="Play.")]]],
        completion_params=[{"model": f"hf/{byte_model}", "system_prompt": "Be brief."}],
        rollout_processor=processor,
    )(lambda row: row.get_total_reward() + len(row.messages))
    (evaluated,) = run_evaluation(function)[0].rows()
    setup = prepare_training(function)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        first_batch(trainer_for(setup, byte_model, per_device_train_batch_size=4, max_completion_length=300))

    def facts(row):
        steps = [message.control_plane_step or {} for message in row.get_assistant_messages()]
        calls = [call.function for message in row.messages for call in message.tool_calls or ()]
        prompts = [turn.prompt_ids for turn in row.get_turn_tokens()]
        return prompts, [step.get("reward") for step in steps], calls, actions(row), row.get_score()

    def actions(row):
        return [(message.control_plane_step or {}).get("action") for message in row.messages if not message.tool_calls]

    assert len(facts(evaluated)[0]) == {"single turn": 1, "own class": 3}.get(kind, 2)
    assert [facts(row) for row in stored()[1]] == [facts(evaluated)] * 4
    assert not [warning for warning in caught if "rewrites" in str(warning.message)]


def test_under_a_template_that_rewrites_history_training_appends_and_says_so_once(
    trainer_for, tmp_path, script_replies
):
    script_replies(lambda prompt: "<think>hm</think>left")
    forgetful = CHAT_TEMPLATE.replace("message.content", "message.content.split('</think>')[-1]")
    model = write_tiny_model(tmp_path / "model", chat_template=forgetful)
    function = colour_eval(completion_params=[{"model": f"hf/{model}"}], input_rows=[numbered_rows(1, turns=3)])
    (evaluated,) = run_evaluation(function)[0].rows()
    trainer = trainer_for(
        prepare_training(function), model, per_device_train_batch_size=4, max_completion_length=300, max_steps=2
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.train()
    assert sum("rewrites earlier turns" in str(warning.message) for warning in caught) == 1
    trained = stored()[1][0]
    shown = [[trainer.processing_class.decode(t.prompt_ids) for t in r.get_turn_tokens()] for r in (evaluated, trained)]
    assert shown[0][0] == shown[1][0]
    assert [[prompt.count("<think>hm") for prompt in prompts] for prompts in shown] == [[0, 0, 0], [0, 1, 2]]
    assert trained.get_score() == evaluated.get_score()


class Forgetful(RolloutProcessor):
    async def rollout(self, row, config):
        policy = config.policy_factory(row, config.completion_params)
        for colour in ("red", "blue"):
            await policy.complete([Message(role="user", content=colour)])
        return row


class SelfMade(RolloutProcessor):
    async def rollout(self, row, config):
        row.messages.append(Message(role="assistant", content="left"))
        return row


class TwoModels(RolloutProcessor):
    async def rollout(self, row, config):
        config.policy_factory(row, config.completion_params)
        config.policy_factory(row, {})
        return row


@pytest.mark.parametrize(
    ("processor", "reason"),
    [
        (Forgetful(), "changed earlier messages"),
        (SelfMade(), "would not be samples of the model in training"),
        (TwoModels(), "for one model"),
    ],
)
def test_a_processor_whose_episode_is_not_one_sampled_sequence_is_refused(trainer_for, processor, reason):
    with pytest.raises(ConfigurationError, match=reason):
        first_batch(trainer_for(prepare_training(colour_eval(rollout_processor=processor))))
    experiment, rows = stored()
    assert experiment.status == "aborted"
    assert rows
    assert {row.get_outcome() for row in rows} == {"aborted"}


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda sample: replace(sample, loss_mask=[0, *sample.loss_mask[:-1]]), "not 1 on exactly the sampled"),
        (lambda sample: replace(sample, loss_mask=sample.loss_mask[:-1]), "7 tokens, a mask of 6"),
        (lambda sample: replace(sample, logprobs=[0.0]), "and 1 logprobs"),
        (lambda sample: replace(sample, prompt_ids=sample.prompt_ids[1:]), "other tokens than its row"),
        (lambda sample: replace(sample, completion_ids=[]), "empty"),
    ],
)
def test_a_wrong_batch_never_reaches_the_trainer(trainer_for, script_replies, monkeypatch, spoil, reason):
    from eval_protocol.training._batches._episode import Strand

    script_replies(lambda prompt: "left")
    join = Strand.sample
    monkeypatch.setattr(Strand, "sample", lambda strand: spoil(join(strand)))
    with pytest.raises(InternalError, match=reason):
        trainer_for(prepare_training(colour_eval())).train()


def test_the_check_also_covers_order_length_and_unscored_rows():
    rows = [EvaluationRow(), EvaluationRow()]
    ids, masked = [row.execution_metadata.rollout_id for row in rows], Sample([1], [1, 1], [0.0, 0.0], [0, 0])
    check_batch([[masked]] * 2, rows, ids, 2)
    with pytest.raises(InternalError, match="not in the order of the prompts"):
        check_batch([[masked]] * 2, rows[::-1], ids, 2)
    with pytest.raises(InternalError, match="max_completion_length is 1"):
        check_batch([[masked]] * 2, rows, ids, 1)
    with pytest.raises(InternalError, match="no score, and a mask"):
        check_batch([[masked], [masked, replace(masked, loss_mask=[1, 0])]], rows, ids, 4)


@pytest.mark.parametrize("mask_truncated", [False, True])
def test_a_row_says_how_many_of_its_tokens_are_in_trls_own_mask(trainer_for, script_replies, mask_truncated):
    script_replies(lambda prompt: "left up down left up down" if "red" in prompt else "left")
    scored = itertools.count()
    function = evaluation_test(input_messages=asks("red", "blue"))(lambda row: 1 / (next(scored) % 8))
    trainer = trainer_for(
        prepare_training(function), max_steps=1, max_completion_length=4, mask_truncated_completions=mask_truncated
    )
    generate, masks = trainer._generate_and_score_completions, []

    def watched(inputs):
        batch = generate(inputs)
        masks.extend((batch["completion_mask"] * batch["tool_mask"]).sum(dim=1).tolist())
        return batch

    trainer._generate_and_score_completions = watched
    trainer.train()
    rows = sorted(stored()[1], key=lambda row: (row.execution_metadata.row_index, row.execution_metadata.run_index))
    assert [token_view(row).in_loss for row in rows] == masks
    assert set(masks) == ({0, 2} if mask_truncated else {0, 2, 4})
