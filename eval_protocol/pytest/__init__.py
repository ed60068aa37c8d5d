"""Evals as pytest tests."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.data_loader import default_dataset_adapter
    from eval_protocol.pytest.evaluation_test import evaluation_test
    from eval_protocol.rollouts import (
        AgentRolloutProcessor,
        BackoffConfig,
        ExceptionHandlerConfig,
        LangGraphRolloutProcessor,
        NoOpRolloutProcessor,
        NoOpRolloutResultPostProcessor,
        OpenEnvRolloutProcessor,
        PydanticAgentRolloutProcessor,
        RolloutProcessor,
        RolloutProcessorConfig,
        RolloutResultPostProcessor,
        SingleTurnRolloutProcessor,
        get_default_exception_handler_config,
    )

__all__ = [
    "AgentRolloutProcessor",
    "BackoffConfig",
    "ExceptionHandlerConfig",
    "LangGraphRolloutProcessor",
    "NoOpRolloutProcessor",
    "NoOpRolloutResultPostProcessor",
    "OpenEnvRolloutProcessor",
    "PydanticAgentRolloutProcessor",
    "RolloutProcessor",
    "RolloutProcessorConfig",
    "RolloutResultPostProcessor",
    "SingleTurnRolloutProcessor",
    "default_dataset_adapter",
    "evaluation_test",
    "get_default_exception_handler_config",
]

export_lazily(__name__)
