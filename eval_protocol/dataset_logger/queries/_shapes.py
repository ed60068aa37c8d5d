"""What the queries answer with. The page's TypeScript types are generated from these."""

from typing import Any

from eval_protocol.dataset_logger.queries._filters import Filter
from eval_protocol.models import EvaluationRow, Experiment, Model, Outcome, Summary

Scalar = str | int | float | None


class RunPage(Model):
    runs: list[Experiment]
    more: bool


class EvalName(Model):
    name: str
    runs: int


class Progress(Model):
    """A run's figures: its own once it has ended, and until then those of its rows so far."""

    summary: Summary
    running: int


class Bin(Model):
    """Scores from `low` up to `high`, both included."""

    low: float
    high: float
    count: int


class Cause(Model):
    cause: str
    """One of them, by which all are selected."""
    wording: str
    """What they have in common, with an ellipsis where they differ."""
    count: int


class Breakdown(Model):
    bins: list[Bin]
    causes: list[Cause]
    unlisted_causes: int


class RowSummary(Model):
    """What a table shows of a rollout. Long text is cut short."""

    rollout_id: str
    experiment_id: str
    name: str | None
    model: str | None
    row_id: str | None
    row_index: int | None
    run_index: int | None
    outcome: Outcome
    score: float | None
    truncated: bool
    question: str | None
    answer: str | None
    expected: str | None
    reason: str | None
    cause: str | None
    turns: int | None
    total_tokens: int | None
    duration: float | None
    step: int | None
    advantage: float | None


class RowPage(Model):
    rows: list[RowSummary]
    more: bool


class Group(Model):
    """The repeats of one question, or the siblings of one training prompt."""

    mean: float | None
    flat: bool
    """Its rollouts have ended, and no two of their scores differ."""
    replaced: bool = False
    """Dynamic sampling trained on another group in its place."""
    rows: list[RowSummary]


class GroupPage(Model):
    groups: list[Group]
    more: bool


class RowDetail(Model):
    summary: RowSummary
    row: EvaluationRow
    """Without `execution_metadata.tokens`."""
    siblings: list[RowSummary]
    has_tokens: bool
    limit: str | None
    """The limit that truncated it."""

    def to_json(self, *, exclude: Any = None) -> str:
        """Written alone, a row's calls point at its messages and do not repeat them."""
        return f'{super().to_json(exclude={"row"})[:-1]},"row":{self.row.to_json(exclude=exclude)}}}'


class Step(Model):
    step: int
    mean: float | None
    ci_low: float | None
    ci_high: float | None
    groups: int
    flat_groups: int
    rollouts: int
    unscored: int
    truncated: int


class Conduct(Model):
    """Means over a step's rollouts that have ended, replaced ones included."""

    step: int
    parts: dict[str, float]
    """Each metric, over the scored rollouts that have it."""
    turns: float | None = None
    invalid_actions: float | None = None
    tool_errors: float | None = None
    replaced_groups: int


class Cell(Model):
    row: list[Scalar]
    column: Scalar
    value: float | None
    ci_low: float | None = None
    ci_high: float | None = None
    counted: int
    """The rollouts that have a value."""
    rollouts: int
    training: int
    """How many of the rollouts are from training."""
    filters: list[Filter]
    """With the query's own, they select exactly this cell's rollouts."""


class Pivot(Model):
    cells: list[Cell]
