"""The episode loop and the processors built on it."""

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

__all__ = [
    "BackoffConfig",
    "EpisodeProcessor",
    "ExceptionHandlerConfig",
    "NoOpRolloutProcessor",
    "NoOpRolloutResultPostProcessor",
    "RolloutProcessor",
    "RolloutProcessorConfig",
    "RolloutResultPostProcessor",
    "SingleTurnRolloutProcessor",
    "get_default_exception_handler_config",
]
