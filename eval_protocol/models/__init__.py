"""The row and its parts."""

from eval_protocol.models._base import Model as Model, dump_json as dump_json, parse_json as parse_json
from eval_protocol.models._before_scoring import (
    Unscored as Unscored,
    forget_scoring_calls as forget_scoring_calls,
    forget_scoring_remarks as forget_scoring_remarks,
    set_remarks as set_remarks,
    undo_scoring as undo_scoring,
)
from eval_protocol.models._calls import (
    POLICY as POLICY,
    CallDelta as CallDelta,
    ModelCall,
    as_sent as as_sent,
    is_sent_as as is_sent_as,
)
from eval_protocol.models._copying import own_copy as own_copy
from eval_protocol.models._experiment import Experiment, MetricSummary, Summary
from eval_protocol.models._ids import generate_id as generate_id
from eval_protocol.models._inputs import Inputs as Inputs, without_rollout as without_rollout
from eval_protocol.models._mending import mend as mend, misfit as misfit
from eval_protocol.models._messages import (
    ChatCompletionContentPartImageParam,
    ChatCompletionContentPartTextParam,
    ContentPart as ContentPart,
    FunctionCall,
    Message,
    Native as Native,
    ToolCall,
    is_text as is_text,
    is_thinking as is_thinking,
    keep_native as keep_native,
    native_of as native_of,
    part_name as part_name,
)
from eval_protocol.models._metadata import (
    CompletionParams,
    EvalMetadata,
    EvaluationThreshold,
    ExecutionMetadata,
    InputMetadata,
    TrainingMetadata,
)
from eval_protocol.models._reasoning import (
    REASONING_TOKENS as REASONING_TOKENS,
    Quoting as Quoting,
    names_a_marker as names_a_marker,
    split_reasoning as split_reasoning,
    without_reasoning as without_reasoning,
)
from eval_protocol.models._remarks import (
    RemarkTotals as RemarkTotals,
    remark as remark,
    remarks_of as remarks_of,
)
from eval_protocol.models._results import EvaluateResult, MetricResult, StepOutput, as_verdict as as_verdict
from eval_protocol.models._row import EvaluationRow, Outcome as Outcome, digest as digest
from eval_protocol.models._spending import (
    CallTotals as CallTotals,
    Spent as Spent,
    add_spending as add_spending,
    note_spending as note_spending,
    spending_of as spending_of,
)
from eval_protocol.models._status import ErrorInfo, Status, TerminationReason
from eval_protocol.models._tokens import TokenDelta, TurnTokens, token_delta as token_delta
from eval_protocol.models._usage import CostMetrics, RoleUsage, Usage, add_cost as add_cost, add_usage as add_usage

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
    "ModelCall",
    "RoleUsage",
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
