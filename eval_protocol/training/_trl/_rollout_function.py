"""`rollout_func` for GRPOTrainer: one episode for each prompt, in order, with the tokens that were really sampled."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

from eval_protocol.exceptions import ConfigurationError, InternalError
from eval_protocol.models import CompletionParams, EvaluationRow, digest
from eval_protocol.policies import TurnOptions
from eval_protocol.tokens import Sample, turns_to_samples
from eval_protocol.training._batches import (
    Batch,
    Chat,
    Episode,
    Generation,
    Player,
    PromptImages,
    Task,
    TrainingPolicy,
    gather,
)
from eval_protocol.training._trl._options import training_params, turn_options
from eval_protocol.training._trl._run import TrainingRun
from eval_protocol.training._trl._trainer import (
    RewardGuard,
    check_trainer,
    group_size,
    model_name,
    tokenizer_and_processor,
    tokens_in_loss,
)

GenerationFactory = Callable[[Any], Generation]

# In place of the step, so that the trainer's evaluations all play the same tasks and can be compared.
EVERY_EVALUATION = -1


def trainers_generation(trainer: Any) -> Generation:
    from eval_protocol.training._trl._own_model import OwnModel
    from eval_protocol.training._trl._trainer_vllm import TrainerVllm

    return TrainerVllm(trainer) if trainer.args.use_vllm else OwnModel(trainer)


class RolloutFunction:
    def __init__(
        self, run: TrainingRun, task_of: Callable[[Any, int], Task], generation_for: GenerationFactory
    ) -> None:
        self._run = run
        self._task_of = task_of
        self._generation_for = generation_for
        self._sampling: _Sampling | None = None

    def __call__(self, prompts: Sequence[Any], trainer: Any) -> dict[str, list[Any]]:
        try:
            return self._collect(prompts, trainer)
        except BaseException as error:
            self._run.close(error)
            raise

    def _collect(self, prompts: Sequence[Any], trainer: Any) -> dict[str, list[Any]]:
        sampling = self._sampling_for(trainer)
        step = trainer.state.global_step if trainer.model.training else EVERY_EVALUATION
        batch = Batch([self._task_of(prompt, step) for prompt in prompts], group_size(trainer))
        if trainer.is_in_train and trainer.model.training and set(map(len, batch.groups)) != {group_size(trainer)}:
            raise ConfigurationError(
                f"Each prompt should arrive {group_size(trainer)} times in a row, since TRL compares neighbours. "
                "A custom sampler or data loader has changed their order."
            )
        with sampling.generation.ready():
            # A batch without any score teaches nothing, and some versions of TRL divide by its zero tokens.
            while not any(row.get_score() is not None for row in batch.rows):
                player, policies = sampling.player(batch)
                self._run.collect(batch, player, trainer.state, trainer)
        sampling.guard.expect([row.get_score() is None for row in batch.rows], batch.groups)
        rows = batch.own_rows
        samples = [
            sampling.placeholder(task) if row.get_score() is None else sampling.sample_of(policies[place])
            for place, (task, row) in enumerate(zip(batch.tasks, rows, strict=True))
        ]
        played = [job.row.execution_metadata.rollout_id for job in batch.jobs]
        check_batch(samples, rows, played, trainer.args.max_completion_length)
        _note_loss(batch.rows, [tokens_in_loss(trainer, sample) for sample in samples])
        return {
            "prompt_ids": [sample.prompt_ids for sample in samples],
            "completion_ids": [sample.completion_ids for sample in samples],
            "logprobs": [sample.logprobs for sample in samples],
            "env_mask": [sample.loss_mask for sample in samples],
            "step_rewards": [list((row.execution_metadata.extra or {}).get("step_rewards", ())) for row in rows],
            "eval_score": [row.get_score() for row in rows],
            "rollout_id": played,
        }

    def _sampling_for(self, trainer: Any) -> "_Sampling":
        if self._sampling is not None and self._sampling.trainer is not trainer:
            self._run.close()
        if self._sampling is None:
            check_trainer(trainer)
            self._sampling = _Sampling(trainer, self._generation_for(trainer), self._run.case.members[0])
            self._run.on_close = self._let_go
        return self._sampling

    def _let_go(self) -> None:
        """Of the trainer, whose memory may be needed next."""
        sampling, self._sampling = self._sampling, None
        if sampling:
            sampling.generation.close()


class _Sampling:
    """What lasts as long as one trainer."""

    def __init__(self, trainer: Any, generation: Generation, params: CompletionParams) -> None:
        self.trainer = trainer
        self.generation = generation
        self.guard = RewardGuard(trainer)
        self._params = training_params(params, trainer.args, model_name(trainer))
        self._chats: dict[str, Chat] = {}
        self._chat = self._chat_for(turn_options({k: v for k, v in self._params.items() if k != "system_prompt"}))
        self._step, self._batches_in_step = -1, 0

    def _chat_for(self, options: TurnOptions) -> Chat:
        key = json.dumps(options.template, default=repr)
        if key not in self._chats:
            self._chats[key] = Chat(*tokenizer_and_processor(self.trainer), self.generation.end_ids, options.template)
        return self._chats[key]

    def player(self, batch: Batch) -> tuple[Player, dict[int, TrainingPolicy]]:
        """With each episode's latest policy. Seeds count from the step, so a resumed run samples what it would have."""
        args, step = self.trainer.args, self.trainer.state.global_step
        self._step, self._batches_in_step = step, self._batches_in_step + 1 if step == self._step else 0
        seed = int(digest([args.seed, step, self._batches_in_step, self.trainer.model.training])[:12], 16)
        policies: dict[int, TrainingPolicy] = {}

        def new_policy(place: int, params: CompletionParams) -> TrainingPolicy:
            options = turn_options(params)
            episode = Episode(
                place=place,
                seed=seed + batch.own[place],
                max_length=args.max_completion_length,
                with_images=batch.tasks[place].with_images,
            )
            policies[place] = TrainingPolicy(self.generation, self._chat_for(options), options, episode)
            return policies[place]

        return Player(params=self._params, new_policy=new_policy, generation=self.generation), policies

    def sample_of(self, policy: TrainingPolicy) -> Sample:
        if not policy.turns:
            raise ConfigurationError("An episode was scored without a turn of the model, so there is nothing to train.")
        (sample,) = turns_to_samples(policy.turns)
        ids, args, end_ids = sample.completion_ids, self.trainer.args, self.generation.end_ids
        has_room = len(ids) < (args.max_completion_length or math.inf)
        if args.mask_truncated_completions and ids[-1] not in end_ids and has_room and not policy.was_cut_off:
            # It ended on a stop string, and TRL would drop it as cut off.
            return Sample(
                sample.prompt_ids, [*ids, end_ids[0]], [*(sample.logprobs or ()), 0.0], [*sample.loss_mask, 0]
            )
        return sample

    def placeholder(self, task: Task) -> Sample:
        """For an episode without a score. TRL cannot take an empty one, and needs a place for each of its images."""
        end = self.generation.end_ids[:1]
        prompt = PromptImages.of(self._chat, task.with_images, None).prompt_ids if task.with_images else list(end)
        return Sample(prompt, end, [0.0], [0])


def _note_loss(rows: Sequence[EvaluationRow], own_counts: list[int]) -> None:
    """The rows are stored again when their advantages are known."""
    for row, count in zip(rows, (count for counts in gather(own_counts) for count in counts), strict=True):
        if row.execution_metadata.training:
            row.execution_metadata.training.tokens_in_loss = count


def check_batch(
    samples: Sequence[Sample], rows: Sequence[EvaluationRow], played: Sequence[str | None], max_length: int | None
) -> None:
    """TRL pads a short mask with ones and accepts rows in any order, so a fault here would train without a sign."""
    if len(samples) != len(played) or [row.execution_metadata.rollout_id for row in rows] != list(played):
        raise InternalError("The scored rows are not in the order of the prompts, so this batch is not trained on.")
    for place, (sample, row) in enumerate(zip(samples, rows, strict=True)):
        if fault := _fault(sample, row, max_length):
            raise InternalError(f"Episode {place} of the batch {fault}, so this batch is not trained on.")


def _fault(sample: Sample, row: EvaluationRow, max_length: int | None) -> str | None:
    ids, mask = sample.completion_ids, sample.loss_mask
    if not (sample.prompt_ids and ids):
        return "has an empty prompt or completion"
    if not len(ids) == len(mask) == len(sample.logprobs or ()):
        return f"has {len(ids)} tokens, a mask of {len(mask)} and {len(sample.logprobs or ())} logprobs"
    if max_length is not None and len(ids) > max_length:
        return f"has {len(ids)} tokens, and max_completion_length is {max_length}"
    if row.get_score() is None:
        return "has no score, and a mask that is not zero" if any(mask) else None
    # Worked out afresh from the row, unless a processor of the user's own has recorded no tokens on it.
    expected = [0] * len(ids)
    for turn in row.get_turn_tokens():
        start = len(turn.prompt_ids) - len(sample.prompt_ids)
        stop = start + len(turn.completion_ids)
        if sample.prompt_ids + ids[:stop] != turn.prompt_ids + turn.completion_ids:
            return "has other tokens than its row"
        expected[start:stop] = [1] * len(turn.completion_ids)
    return "has a mask that is not 1 on exactly the sampled tokens" if any(expected) and mask != expected else None
