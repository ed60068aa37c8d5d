"""What TRL's trainers are asked for, and the two places where one is reached into. Contract tests pin both."""

import functools
import importlib.metadata
import inspect
import re
import warnings
from collections import deque
from collections.abc import Sequence
from typing import Any

from eval_protocol._optional import require
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.policies import keep_kernels_offline
from eval_protocol.tokens import Sample

_OLDEST = (0, 29, 1)


def require_trl() -> Any:
    keep_kernels_offline()
    trl = require("trl", purpose="Training", install="trl peft")
    version = importlib.metadata.version("trl")
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < _OLDEST:
        raise ConfigurationError(
            f"TRL {version} calls rollout functions in another way, and cannot mask an environment's tokens. "
            f"Run: pip install 'trl>={'.'.join(map(str, _OLDEST))}'"
        )
    return trl


def check_trainer(trainer: Any) -> None:
    if trainer.tools:
        raise ConfigurationError(
            "With tools or environment_factory, GRPOTrainer ignores a rollout function's mask, and would train on the "
            "environment's text. Give the tools to the eval's processor instead."
        )


def tokenizer_and_processor(trainer: Any) -> tuple[Any, Any]:
    """The processor is None unless the model takes images."""
    given = trainer.processing_class
    return (given.tokenizer, given) if hasattr(given, "image_processor") else (given, None)


def model_name(trainer: Any) -> str:
    return str(trainer.model.config.name_or_path or type(trainer.model).__name__)


def group_size(trainer: Any) -> int:
    args = trainer.args
    return int(args.num_generations if trainer.model.training else args.num_generations_eval or args.num_generations)


def next_advantages(trainer: Any) -> Sequence[float]:
    """Empty until the trainer has scored the batch in hand, and then that batch's, for all processes."""
    log: deque[float] = trainer._logs["advantages"]
    log.clear()
    return log


def tokens_in_loss(trainer: Any, sample: Sample) -> int:
    """What is left of a sample's mask once TRL has dropped a completion that it takes for cut off."""
    tokenizer = tokenizer_and_processor(trainer)[0]
    endings = [*(getattr(trainer, "eos_token_ids", None) or [tokenizer.eos_token_id]), tokenizer.pad_token_id]
    dropped = trainer.args.mask_truncated_completions and sample.completion_ids[-1] not in endings
    return sum(sample.loss_mask) if trainer.model.training and not dropped else 0


@functools.cache
def leaves_out_missing_rewards() -> bool:
    """Older versions count a reward of None as 0. When in doubt this is False, which is safe with any version."""
    from trl.trainer import grpo_trainer

    try:
        return "unscorable_mask" in inspect.getsource(grpo_trainer)
    except OSError:
        return False


def with_group_means(rewards: Sequence[float | None], groups: Sequence[range]) -> list[float | None]:
    """A missing reward becomes its group's mean, which moves no baseline and gives it no advantage."""
    filled: list[float | None] = []
    for group in groups:
        known = [reward for index in group if (reward := rewards[index]) is not None]
        mean = sum(known) / len(known) if known else 0.0
        filled += [mean if rewards[index] is None else rewards[index] for index in group]
    return filled


class RewardGuard:
    """Keeps unscored episodes out of their groups, whatever the user's reward functions make of them.

    `sum(step_rewards)` gives a failed episode 0, and so does TRL when one of several functions returns None.
    """

    def __init__(self, trainer: Any) -> None:
        self._calculate = trainer._calculate_rewards
        self._unscored: list[bool] = []
        self._groups: Sequence[range] = ()
        trainer._calculate_rewards = self

    def expect(self, unscored: Sequence[bool], groups: Sequence[range]) -> None:
        self._unscored, self._groups = list(unscored), groups

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        rewards = self._calculate(*args, **kwargs)
        unscored, self._unscored = self._unscored, []
        if not any(unscored):
            return rewards
        missing = rewards.new_tensor(unscored).bool()
        rewards[missing] = float("nan")
        if not leaves_out_missing_rewards():
            for group in self._groups:
                part = rewards[group.start : group.stop]
                part[missing[group.start : group.stop]] = part.nanmean(dim=0).nan_to_num()
        return rewards


def check_importance_correction(args: Any, *, constrained: bool) -> None:
    """vLLM's logprobs are those after a constraint or a cut-off. A rollout function cannot tell TRL of either."""
    if not args.vllm_importance_sampling_correction:
        return
    if constrained or args.vllm_structured_outputs_regex or "structured_outputs" in (args.generation_kwargs or {}):
        raise ConfigurationError(
            "Replies are constrained, which TRL would take for a gap between vLLM and the trainer, and correct until "
            "nothing is learned. Set vllm_importance_sampling_correction=False in GRPOConfig."
        )
    if args.top_p < 1 or (args.top_k or 0) > 0 or (args.min_p or 0) > 0:
        warnings.warn(
            "With top_p, top_k or min_p, TRL's vLLM importance correction is biased. Leave them at their defaults, or "
            "set vllm_importance_sampling_correction=False.",
            stacklevel=1,
        )
