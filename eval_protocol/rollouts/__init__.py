"""The episode loop and the processors built on it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

# A one-turn eval starts sooner without these.
_LAZY = {
    "AgentRolloutProcessor": "_agent",
    "EnvironmentRolloutProcessor": "_custom",
    "OpenEnvRolloutProcessor": "_openenv",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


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
