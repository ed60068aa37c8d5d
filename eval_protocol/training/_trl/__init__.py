"""All that knows TRL: its rollout and reward functions, and sampling from its model or its vLLM."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.training._trl._episode_trainer import EpisodeGRPOTrainer
    from eval_protocol.training._trl._openenv import create_openenv_rollout_func, create_openenv_vllm_rollout_func
    from eval_protocol.training._trl._options import LOADING, for_any_model, training_params
    from eval_protocol.training._trl._setup import TrainingSetup, choose_case, prepare_training
    from eval_protocol.training._trl._trainer import require_trl

__all__ = [
    "LOADING",
    "EpisodeGRPOTrainer",
    "TrainingSetup",
    "choose_case",
    "create_openenv_rollout_func",
    "create_openenv_vllm_rollout_func",
    "for_any_model",
    "prepare_training",
    "require_trl",
    "training_params",
]

export_lazily(__name__)
