"""The row and its parts."""

from eval_protocol.models._experiment import Experiment, MetricSummary, Summary
from eval_protocol.models._messages import (
    ChatCompletionContentPartImageParam,
    ChatCompletionContentPartTextParam,
    FunctionCall,
    Message,
    ToolCall,
)
from eval_protocol.models._metadata import (
    CompletionParams,
    CostMetrics,
    EvalMetadata,
    EvaluationThreshold,
    ExecutionMetadata,
    InputMetadata,
    TokenDelta,
    TrainingMetadata,
    TurnTokens,
    Usage,
)
from eval_protocol.models._results import EvaluateResult, MetricResult, StepOutput
from eval_protocol.models._row import EvaluationRow
from eval_protocol.models._status import ErrorInfo, Status, TerminationReason

__all__ = [
    "ChatCompletionContentPartImageParam",
    "ChatCompletionContentPartTextParam",
    "CompletionParams",
    "CostMetrics",
    "ErrorInfo",
    "EvalMetadata",
    "EvaluateResult",
    "EvaluationRow",
    "EvaluationThreshold",
    "ExecutionMetadata",
    "Experiment",
    "FunctionCall",
    "InputMetadata",
    "Message",
    "MetricResult",
    "MetricSummary",
    "Status",
    "StepOutput",
    "Summary",
    "TerminationReason",
    "TokenDelta",
    "ToolCall",
    "TrainingMetadata",
    "TurnTokens",
    "Usage",
]
