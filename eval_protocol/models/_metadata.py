"""Where a row came from, how it was run, and under which eval."""

from typing import Any

from pydantic import ConfigDict, Field, SerializationInfo, SerializerFunctionWrapHandler, field_serializer

from eval_protocol.models._base import Model
from eval_protocol.models._calls import CallDelta, with_pointers
from eval_protocol.models._ids import generate_id
from eval_protocol.models._status import Status
from eval_protocol.models._tokens import TokenDelta
from eval_protocol.models._usage import CostMetrics, Usage

CompletionParams = dict[str, Any]


class InputMetadata(Model):
    model_config = ConfigDict(extra="allow")

    row_id: str | None = None
    completion_params: CompletionParams = Field(default_factory=dict)
    dataset_info: dict[str, Any] | None = None
    session_data: dict[str, Any] | None = None


class TrainingMetadata(Model):
    step: int
    group_id: str
    advantage: float | None = None
    tokens_in_loss: int | None = None
    """How many of its tokens the trainer's loss covers. 0 when it was masked out."""
    replaced: bool = False
    """Its group had no variance, so dynamic sampling trained on another in its place."""
    invalid_actions: int | None = None
    """How many of its replies the environment could not take."""
    tool_errors: int | None = None


class ExecutionMetadata(Model):
    invocation_id: str | None = Field(default_factory=generate_id)
    experiment_id: str | None = Field(default_factory=generate_id)
    rollout_id: str | None = Field(default_factory=generate_id)
    run_id: str | None = None
    row_index: int | None = None
    """The row's place in its dataset, from 0."""
    run_index: int | None = None
    """Which repeat this is, from 0."""
    usage: Usage | None = None
    cost_metrics: CostMetrics | None = None
    duration_seconds: float | None = None
    rollout_duration_seconds: float | None = None
    eval_duration_seconds: float | None = None
    experiment_duration_seconds: float | None = None
    extra: dict[str, Any] | None = None
    finish_reason: str | None = None
    tool_call_count: int | None = None
    truncated: bool = False
    """A limit on tokens, context, steps or time cut a turn or the episode short."""
    tokens: list[TokenDelta] | None = None
    """Read them with `EvaluationRow.get_turn_tokens()`."""
    token_error: str | None = None
    """Why `tokens` cannot be trained on, when a backend's ids were missing or inconsistent."""
    training: TrainingMetadata | None = None
    calls: list[CallDelta] | None = None
    """Read them with `EvaluationRow.get_calls()`."""
    before_rollout: dict[str, Any] | None = None
    """What the row was given as, mostly by places among its messages, for when an export serves as a dataset."""

    @field_serializer("calls", mode="wrap", when_used="json-unless-none")
    def _write_calls(  # type: ignore[no-untyped-def]  # A return type would replace the field's own in the schema.
        self, calls: list[CallDelta], write: SerializerFunctionWrapHandler, info: SerializationInfo
    ):
        is_whole_row = getattr(info.context, "execution_metadata", None) is self
        return with_pointers(calls, info.context) if is_whole_row else write(calls)  # type: ignore[arg-type]


class EvaluationThreshold(Model):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    success: float
    standard_error: float | None = Field(default=None, ge=0, le=1)


class EvalMetadata(Model):
    name: str
    description: str | None = None
    version: str = "0.0.0"
    status: Status | None = None
    num_runs: int
    aggregation_method: str
    passed_threshold: EvaluationThreshold | None = None
    passed: bool | None = None
