"""Where a row came from, how it was run, and under which eval."""

from typing import Any

from pydantic import ConfigDict, Field

from eval_protocol.models._base import Model
from eval_protocol.models._ids import generate_id
from eval_protocol.models._status import Status

CompletionParams = dict[str, Any]


class InputMetadata(Model):
    model_config = ConfigDict(extra="allow")

    row_id: str | None = None
    completion_params: CompletionParams = Field(default_factory=dict)
    dataset_info: dict[str, Any] | None = None
    session_data: dict[str, Any] | None = None


class Usage(Model):
    model_config = ConfigDict(from_attributes=True, extra="allow")

    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0


class CostMetrics(Model):
    """Dollars. None means that the price is unknown."""

    input_cost: float | None = None
    output_cost: float | None = None
    total_cost_dollar: float | None = None


class TurnTokens(Model):
    """The exact ids that the model saw and sampled in one turn, with one logprob per sampled id."""

    prompt_ids: list[int]
    completion_ids: list[int]
    logprobs: list[float] | None = None


class TokenDelta(Model):
    """A turn as it is stored, so that a long episode does not repeat its history in every prompt.

    The prompt is the first `reused` ids of the previous turn's prompt and completion, then `new_prompt_ids`.
    """

    reused: int = 0
    new_prompt_ids: list[int]
    completion_ids: list[int]
    logprobs: list[float] | None = None


class TrainingMetadata(Model):
    step: int
    group_id: str
    advantage: float | None = None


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
