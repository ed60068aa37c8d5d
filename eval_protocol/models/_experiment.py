"""One eval, on one dataset, with one model: what is known about it as a whole."""

import os
import socket
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from eval_protocol.models._base import Model
from eval_protocol.models._ids import generate_id
from eval_protocol.models._metadata import CompletionParams, EvaluationThreshold
from eval_protocol.models._usage import RoleUsage


class MetricSummary(Model):
    mean: float
    ci_low: float | None = None
    ci_high: float | None = None


class Summary(Model):
    """The figures of an experiment. What cannot be known is None, never 0."""

    score: float | None = None
    standard_error: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    questions: int = 0
    """Distinct row ids with a score."""
    scored: int = 0
    errors: int = 0
    invalid: int = 0
    aborted: int = 0
    truncated: int = 0
    total_tokens: int | None = None
    cost_dollars: float | None = None
    """Like `total_tokens`, the policy's alone."""
    usage_by_role: dict[str, RoleUsage] = Field(default_factory=dict)
    total_cost_dollars: float | None = None
    """Of all roles."""
    pass_at_k: float | None = None
    """The share of questions that at least one repeat solves; k is `num_runs`."""
    pass_all_k: float | None = None
    """The share of questions that every repeat solves: pass^k."""
    metrics: dict[str, MetricSummary] = Field(default_factory=dict)
    causes: dict[str, int] = Field(default_factory=dict)
    """Unscored rows by cause, most common first."""
    remarks: list[str] = Field(default_factory=list)
    """What scorers and environments noticed, counted over the rows."""


class Experiment(Model):
    experiment_id: str = Field(default_factory=generate_id)
    invocation_id: str | None = None
    name: str
    description: str | None = None
    case_id: str = ""
    kind: Literal["eval", "training"] = "eval"
    model: str | None = None
    completion_params: CompletionParams = Field(default_factory=dict)
    mode: str = "pointwise"
    num_runs: int = 1
    aggregation_method: str = "mean"
    passed_threshold: EvaluationThreshold | None = None
    total: int | None = None
    """How many rollouts it has when it is complete."""
    status: Literal["running", "finished", "aborted"] = "running"
    summary: Summary | None = None
    """Set when the experiment ends."""
    passed: bool | None = None
    """None while it runs, and when it had no gate to pass and nothing went wrong."""
    failures: list[str] = Field(default_factory=list)
    fingerprint: dict[str, str] = Field(default_factory=dict)
    """What must be unchanged for the experiment to be resumed."""
    rescored_from: str | None = None
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    duration_seconds: float | None = None
    host: str | None = Field(default_factory=socket.gethostname)
    pid: int | None = Field(default_factory=os.getpid)
