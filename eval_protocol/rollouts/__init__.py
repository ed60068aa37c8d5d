"""The episode loop and the processors built on it."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily
from eval_protocol.rollouts._episode import EpisodeProcessor
from eval_protocol.rollouts._processor import (
    NoOpRolloutProcessor,
    NoOpRolloutResultPostProcessor,
    RolloutProcessor,
    RolloutProcessorConfig,
    RolloutResultPostProcessor,
)
from eval_protocol.rollouts._retry import BackoffConfig, ExceptionHandlerConfig, get_default_exception_handler_config
from eval_protocol.rollouts._single_turn import SingleTurnRolloutProcessor

if TYPE_CHECKING:
    from eval_protocol.rollouts._agent import AgentRolloutProcessor
    from eval_protocol.rollouts._custom import EnvironmentRolloutProcessor
    from eval_protocol.rollouts._openenv import OpenEnvRolloutProcessor

__all__ = [
    "AgentRolloutProcessor",
    "BackoffConfig",
    "EnvironmentRolloutProcessor",
    "EpisodeProcessor",
    "ExceptionHandlerConfig",
    "NoOpRolloutProcessor",
    "NoOpRolloutResultPostProcessor",
    "OpenEnvRolloutProcessor",
    "RolloutProcessor",
    "RolloutProcessorConfig",
    "RolloutResultPostProcessor",
    "SingleTurnRolloutProcessor",
    "get_default_exception_handler_config",
]

# A one-turn eval starts sooner without these.
export_lazily(
    __name__,
    {
        "eval_protocol.rollouts._agent": ["AgentRolloutProcessor"],
        "eval_protocol.rollouts._custom": ["EnvironmentRolloutProcessor"],
        "eval_protocol.rollouts._openenv": ["OpenEnvRolloutProcessor"],
    },
)
