"""The episode loop and the processors built on it."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily
from eval_protocol.rollouts._description import ProcessorDescription
from eval_protocol.rollouts._episode import EpisodeProcessor
from eval_protocol.rollouts._policy_factory import PolicyFactory as PolicyFactory
from eval_protocol.rollouts._processor import (
    NoOpRolloutProcessor,
    NoOpRolloutResultPostProcessor,
    RolloutProcessor,
    RolloutProcessorConfig,
    RolloutResultPostProcessor,
    description_of as description_of,
)
from eval_protocol.rollouts._questions import inseparable as inseparable
from eval_protocol.rollouts._retry import (
    BackoffConfig,
    ExceptionHandlerConfig,
    deserves_retry as deserves_retry,
    get_default_exception_handler_config,
    with_retries as with_retries,
)
from eval_protocol.rollouts._single_turn import SingleTurnRolloutProcessor

if TYPE_CHECKING:
    from eval_protocol._endpoint import Endpoint
    from eval_protocol.rollouts._agent import AgentRolloutProcessor
    from eval_protocol.rollouts._custom import EnvironmentRolloutProcessor
    from eval_protocol.rollouts._external import (
        ExternalAgentProcessor,
        LangGraphRolloutProcessor,
        PydanticAgentRolloutProcessor,
    )
    from eval_protocol.rollouts._openenv import OpenEnvRolloutProcessor, reconfigured as reconfigured
    from eval_protocol.rollouts._replay import (
        SeedFinding as SeedFinding,
        check_seed as check_seed,
        episode_to_replay as episode_to_replay,
    )
    from eval_protocol.rollouts._user import SimulatedUser

__all__ = [
    "AgentRolloutProcessor",
    "BackoffConfig",
    "Endpoint",
    "EnvironmentRolloutProcessor",
    "EpisodeProcessor",
    "ExceptionHandlerConfig",
    "ExternalAgentProcessor",
    "LangGraphRolloutProcessor",
    "NoOpRolloutProcessor",
    "NoOpRolloutResultPostProcessor",
    "OpenEnvRolloutProcessor",
    "ProcessorDescription",
    "PydanticAgentRolloutProcessor",
    "RolloutProcessor",
    "RolloutProcessorConfig",
    "RolloutResultPostProcessor",
    "SimulatedUser",
    "SingleTurnRolloutProcessor",
    "get_default_exception_handler_config",
]

export_lazily(__name__)
