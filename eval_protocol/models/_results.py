"""What a scorer says about a row."""

from typing import Any

from pydantic import Field

from eval_protocol.models._base import KeyedModel, Model


class MetricResult(KeyedModel):
    score: float
    reason: str
    is_score_valid: bool = True
    data: dict[str, Any] = Field(default_factory=dict)


class StepOutput(Model):
    step_index: int | str
    base_reward: float
    terminated: bool = False
    control_plane_info: dict[str, Any] | None = None
    metrics: dict[str, Any] = Field(default_factory=dict)
    reason: str | None = None


class EvaluateResult(KeyedModel):
    """A score of any size. With `is_score_valid=False` the row is unscored, and `score` is ignored."""

    score: float
    is_score_valid: bool = True
    reason: str | None = None
    metrics: dict[str, MetricResult] = Field(default_factory=dict)
    step_outputs: list[StepOutput] | None = None
    error: str | None = None
    trajectory_info: dict[str, Any] | None = None
    final_control_plane_info: dict[str, Any] | None = None
    agg_score: float | None = None
    standard_error: float | None = None
