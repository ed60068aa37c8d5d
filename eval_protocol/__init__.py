"""Write an eval once, as a pytest function: it gates CI, streams to a browser and is the reward in GRPO."""

from typing import TYPE_CHECKING

from eval_protocol._lazy import export_lazily

if TYPE_CHECKING:
    from eval_protocol.common_utils import load_jsonl
    from eval_protocol.data_loader import DynamicDataLoader, InlineDataLoader
    from eval_protocol.models import EvaluateResult, EvaluationRow, InputMetadata, Message, MetricResult, Status
    from eval_protocol.pytest.evaluation_test import evaluation_test
    from eval_protocol.rollouts import (
        AgentRolloutProcessor,
        EnvironmentRolloutProcessor,
        ExternalAgentProcessor,
        NoOpRolloutProcessor,
        OpenEnvRolloutProcessor,
        SimulatedUser,
        SingleTurnRolloutProcessor,
    )
    from eval_protocol.runner import run_evaluation
    from eval_protocol.utils.evaluation_row_utils import (
        assistant_to_ground_truth,
        create_rows_from_indices,
        filter_longest_conversation,
        multi_turn_assistant_to_ground_truth,
    )

__all__ = [
    "AgentRolloutProcessor",
    "DynamicDataLoader",
    "EnvironmentRolloutProcessor",
    "EvaluateResult",
    "EvaluationRow",
    "ExternalAgentProcessor",
    "InlineDataLoader",
    "InputMetadata",
    "Message",
    "MetricResult",
    "NoOpRolloutProcessor",
    "OpenEnvRolloutProcessor",
    "SimulatedUser",
    "SingleTurnRolloutProcessor",
    "Status",
    "assistant_to_ground_truth",
    "create_rows_from_indices",
    "evaluation_test",
    "filter_longest_conversation",
    "load_jsonl",
    "multi_turn_assistant_to_ground_truth",
    "run_evaluation",
]

export_lazily(__name__)
