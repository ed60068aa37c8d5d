"""All that knows TRL: its rollout and reward functions, and sampling from its model or its vLLM."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.training._trl._asynchronous import async_rollout_loop
    from eval_protocol.training._trl._episode_trainer import EpisodeGRPOTrainer
    from eval_protocol.training._trl._eval_in_training import check_trainable
    from eval_protocol.training._trl._openenv import create_openenv_rollout_func, create_openenv_vllm_rollout_func
    from eval_protocol.training._trl._options import LOADING, SAMPLING, for_any_model, training_params, turn_options
    from eval_protocol.training._trl._run import Plan
    from eval_protocol.training._trl._setup import (
        TrainingSetup,
        choose_case,
        choose_cases,
        prepare_training,
        set_up_training,
    )
    from eval_protocol.training._trl._trainer import check_importance_correction, require_trl

__all__ = [
    "LOADING",
    "SAMPLING",
    "EpisodeGRPOTrainer",
    "Plan",
    "TrainingSetup",
    "async_rollout_loop",
    "check_importance_correction",
    "check_trainable",
    "choose_case",
    "choose_cases",
    "create_openenv_rollout_func",
    "create_openenv_vllm_rollout_func",
    "for_any_model",
    "prepare_training",
    "require_trl",
    "set_up_training",
    "training_params",
    "turn_options",
]

export_lazily(__name__)
