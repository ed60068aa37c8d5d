"""`rollout_func` for GRPOTrainer: one episode for each prompt, in order, with the tokens that were really sampled."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams
from eval_protocol.policies import TurnOptions
from eval_protocol.training._batches import (
    Batch,
    Chat,
    Episode,
    Generation,
    ImageReader,
    Player,
    Task,
    TrainingPolicy,
)
from eval_protocol.training._trl._eval_in_training import EvalInTraining
from eval_protocol.training._trl._handover import Played, hand_over, splitting_of
from eval_protocol.training._trl._options import as_the_loss_assumes, training_params, turn_options
from eval_protocol.training._trl._run import TrainingRun
from eval_protocol.training._trl._steering import Steering
from eval_protocol.training._trl._trainer import (
    RewardGuard,
    check_trainer,
    group_size,
    model_name,
    tokenizer_and_processor,
)
from eval_protocol.training._trl._validation import Validation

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
        episodes = sampling.steering.play(batch)
        sampling.guard.expect([row.get_score() is None for row in batch.rows], batch.groups)
        played = [
            Played(
                row=row,
                rollout_id=job.row.execution_metadata.rollout_id,
                episode=episodes.get(place),
                with_images=task.with_images,
            )
            for place, (task, job, row) in enumerate(zip(batch.tasks, batch.jobs, batch.own_rows, strict=True))
        ]
        return hand_over(trainer, sampling.chat, played, batch.rows)

    def _sampling_for(self, trainer: Any) -> "_Sampling":
        if self._sampling is not None and self._sampling.trainer is not trainer:
            self._run.close()
        if self._sampling is None:
            check_trainer(trainer)
            self._sampling = _Sampling(self._run, trainer, self._generation_for(trainer), self._task_of)
            self._run.on_close = self._let_go
            if self._run.plan.eval_every:
                validation = Validation(self._run, trainer, self._sampling.generation, self._sampling.player)
                self._run.on_step_end = validation.at_step_end
                validation.at_start()
        return self._sampling

    def _let_go(self) -> None:
        """Of the trainer, whose memory may be needed next."""
        sampling, self._sampling = self._sampling, None
        if sampling:
            sampling.generation.close()


class _Sampling:
    """What lasts as long as one trainer."""

    def __init__(
        self, run: TrainingRun, trainer: Any, generation: Generation, task_of: Callable[[Any, int], Task]
    ) -> None:
        self.trainer = trainer
        self.generation = generation
        self.guard = RewardGuard(trainer)
        self.steering = Steering(run, trainer, generation, self.player, task_of)
        self._params = {
            one: training_params(one.case.members[0], trainer.args, model_name(trainer)) for one in run.evals
        }
        self._chats: dict[str, Chat] = {}
        self.chat, *_ = (
            self._chat_for(turn_options({name: value for name, value in params.items() if name != "system_prompt"}))
            for params in self._params.values()
        )

    def _chat_for(self, options: TurnOptions) -> Chat:
        key = json.dumps(options.template, default=repr)
        if key not in self._chats:
            self._chats[key] = Chat(*tokenizer_and_processor(self.trainer), self.generation.end_ids, options.template)
        return self._chats[key]

    def player(self, one: EvalInTraining, batch: Batch, seed: int) -> tuple[Player, dict[int, Episode]]:
        """With each place's latest attempt."""
        args = self.trainer.args
        episodes: dict[int, Episode] = {}
        attempts: dict[int, int] = {}

        def new_policy(place: int, attempt: int, params: CompletionParams) -> TrainingPolicy:
            if attempts.get(place) != attempt:
                attempts[place] = attempt
                episodes[place] = Episode(
                    place=place,
                    seed=seed + batch.own[place],
                    max_length=args.max_completion_length,
                    with_images=batch.tasks[place].with_images,
                    splitting=splitting_of(self.trainer),
                    reader=ImageReader(self.chat.processor),
                )
            options = turn_options(as_the_loss_assumes(params, args))
            return TrainingPolicy(self.generation, self._chat_for(options), options, episodes[place])

        return Player(params=self._params[one], new_policy=new_policy, generation=self.generation), episodes
