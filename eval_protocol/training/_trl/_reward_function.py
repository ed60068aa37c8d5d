"""An eval as a reward function: beside our rollout function, or alone, on replies that the trainer generated."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams, Message
from eval_protocol.policies import Turn
from eval_protocol.rollouts import description_of
from eval_protocol.training._batches import Batch, Player
from eval_protocol.training._trl._options import SAMPLING, turn_options, what_training_keeps
from eval_protocol.training._trl._prompts import EvalPrompts
from eval_protocol.training._trl._run import TrainingRun
from eval_protocol.training._trl._trainer import (
    group_size,
    leaves_out_missing_rewards,
    model_name,
    tokenizer_and_processor,
    with_group_means,
)

RewardFunction = Callable[..., list[float | None]]


def reward_function(run: TrainingRun, rows: EvalPrompts) -> RewardFunction:
    def reward(prompts: Sequence[Any], completions: Sequence[Any], **kwargs: Any) -> list[float | None]:
        if "eval_score" in kwargs and "rollout_id" in kwargs:
            if not run.latest_rollout_ids.issuperset(kwargs["rollout_id"]):
                raise ConfigurationError(
                    f"The reward function of {run.name} was given episodes that another rollout function "
                    "played and scored. Take both from one prepare_training call. To train on several scores, combine "
                    "them in one eval with scorers.weighted."
                )
            return list(kwargs["eval_score"])
        try:
            return _score_replies(run, rows, prompts, completions, kwargs)
        except BaseException as error:
            run.close(error)
            raise

    # TRL names its metrics after the function.
    reward.__name__ = reward.__qualname__ = run.name
    return reward


def _score_replies(
    run: TrainingRun, rows: EvalPrompts, prompts: Sequence[Any], completions: Sequence[Any], kwargs: dict[str, Any]
) -> list[float | None]:
    """The replies go through the eval's own processor, so that the scorer gets the row that it would in pytest."""
    if steering := ["A mix of evals"] * (len(run.evals) > 1) + run.plan.steering():
        raise ConfigurationError(
            f"{steering[0]} needs our rollout function. Use GRPOTrainer with setup.trainer_kwargs."
        )
    (one,) = run.evals
    processor = one.evaluation.rollout_processor
    if not description_of(processor).single_turn:
        raise ConfigurationError(
            f"{one.name} uses {type(processor).__name__}, whose episodes the trainer cannot play by itself. "
            "Use GRPOTrainer, and give it rollout_func too."
        )
    # The trainer is not among a reward function's arguments, but in newer versions one of its methods is.
    trainer = getattr(kwargs.get("log_metric"), "__self__", None)
    batch = Batch([rows.task(prompt, 0) for prompt in prompts], group_size(trainer) if trainer else None)
    ids = kwargs.get("completion_ids") or [()] * len(prompts)
    turns = [_turn(completion, sampled, trainer) for completion, sampled in zip(completions, ids, strict=True)]
    own = what_training_keeps(one.case.members[0])
    _check_followed(own, trainer, max(map(len, ids), default=0))
    player = Player(params=_params(own, trainer), new_policy=lambda place, *_: _Replay(turns[place]))
    training, state = trainer is None or trainer.model.training, kwargs.get("trainer_state")
    step = (state.global_step if state else 0) + training
    run.collect(one, batch, player, step, "training" if training else "evaluation", batch.groups[-1].stop)
    run.hand_over(batch.rows, trainer)
    rewards = [row.get_score() for row in batch.rows]
    # Beside another reward function's number, None counts as 0 in every version.
    if not leaves_out_missing_rewards() or (trainer and len(trainer.reward_funcs) > 1):
        rewards = with_group_means(rewards, batch.groups)
    return rewards[batch.own.start : batch.own.stop]


def _check_followed(own: CompletionParams, trainer: Any, longest_reply: int) -> None:
    """The trainer generates by its own settings, so those must say what the eval's parameters do."""
    options = turn_options({name: value for name, value in own.items() if name != "system_prompt"})
    shaping = {"tools": options.tools, "response_format": options.response_format, "stop": options.settings.stop}
    if name := next((name for name, value in shaping.items() if value), None):
        raise ConfigurationError(_needs_rollouts(f"{name} in completion_params"))
    limit = options.settings.max_tokens
    if limit and limit < (longest_reply if trainer is None else trainer.args.max_completion_length or math.inf):
        raise ConfigurationError(
            f"The eval has max_tokens={limit}, and the trainer generates more. Set max_completion_length={limit}."
        )
    advice = f"Set chat_template_kwargs={options.template!r} in the trainer's config."
    if trainer is None:
        if options.template:
            warnings.warn(f"This version of TRL does not show how it renders prompts. {advice}", stacklevel=1)
    elif not options.template.items() <= (trainer.args.chat_template_kwargs or {}).items():
        raise ConfigurationError(f"The trainer renders prompts in another way than the eval. {advice}")


def _params(own: CompletionParams, trainer: Any) -> CompletionParams:
    params = {"system_prompt": own["system_prompt"]} if own.get("system_prompt") else {}
    if trainer is None:
        return params
    if template := trainer.args.chat_template_kwargs:
        params["chat_template_kwargs"] = template
    sampling = {name: value for name in SAMPLING if (value := getattr(trainer.args, name)) is not None}
    return params | sampling | {"model": f"hf/{model_name(trainer)}", "max_tokens": trainer.args.max_completion_length}


def _turn(completion: Any, ids: Sequence[int], trainer: Any) -> Turn:
    message = Message.model_validate(
        {"role": "assistant", **({"content": completion} if isinstance(completion, str) else completion[-1])}
    )
    if trainer is None or not ids:
        return Turn(message=message)
    ended = ids[-1] in getattr(trainer, "eos_token_ids", [tokenizer_and_processor(trainer)[0].eos_token_id])
    return Turn(message=message, finish_reason="stop" if ended else "length")


class _Replay:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None = None,
        *,
        constraint: Constraint | None = None,
    ) -> Turn:
        if tools or constraint or any(message.tool_calls for message in messages):
            raise ConfigurationError(_needs_rollouts("a constraint" if constraint else "tools"))
        return self._turn


def _needs_rollouts(feature: str) -> str:
    return f"The eval has {feature}, which the trainer's own generation ignores. Give GRPOTrainer rollout_func too."
