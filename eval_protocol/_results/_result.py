"""What a finished experiment hands back."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

from pydantic import Field, PrivateAttr

from eval_protocol._results._compare import Comparison
from eval_protocol.models import EvaluationRow, Experiment, Model, Summary

_PREVIEW = 200


class RowBrief(Model):
    """Enough of a row to recognise it in a report."""

    row_id: str | None
    score: float | None
    question: str
    answer: str
    expected: str | None
    reason: str | None

    @classmethod
    def of(cls, row: EvaluationRow) -> Self:
        result = row.evaluation_result
        return cls(
            row_id=row.input_metadata.row_id,
            score=row.get_score(),
            question=row.get_question()[:_PREVIEW],
            answer=row.get_answer()[:_PREVIEW],
            expected=_preview(row.ground_truth),
            reason=_preview(result.reason if result else None),
        )


def _preview(value: Any) -> str | None:
    return None if value is None else str(value)[:_PREVIEW]


def changed_rows(comparison: Comparison, rows_of_b: Iterable[RowBrief], limit: int) -> list[RowBrief]:
    """Regressions first. Of a question's repeats, the one that shows its change best."""
    regressed = set(comparison.regressed_rows)
    repeats: dict[str | None, list[RowBrief]] = {
        row_id: [] for row_id in [*comparison.regressed_rows, *comparison.improved_rows][:limit]
    }
    for brief in rows_of_b:
        if brief.row_id in repeats and brief.score is not None:
            repeats[brief.row_id].append(brief)
    return [
        (min if row_id in regressed else max)(briefs, key=lambda brief: brief.score or 0)
        for row_id, briefs in repeats.items()
        if briefs
    ]


class ExperimentResult(Model):
    experiment: Experiment
    summary: Summary
    scores: dict[str, list[float]] = Field(default_factory=dict, repr=False)
    """Each question's scores, by row id."""
    comparison: Comparison | None = None
    """Against the baseline, or against the run that was re-scored."""
    examples: list[RowBrief] = Field(default_factory=list, repr=False)
    """A few rows to look at first: those that regressed, or else the lowest scores."""
    notes: list[str] = Field(default_factory=list)
    transcripts: list[str] = Field(default_factory=list, repr=False)
    """Of the row that --ep-row chose."""
    _rows: Iterable[EvaluationRow] = PrivateAttr(default=())

    @property
    def passed(self) -> bool:
        """False when a gate failed, or when too few rows were scored."""
        return not self.experiment.failures

    def rows(self) -> Iterator[EvaluationRow]:
        """The rollouts, in dataset order, read one at a time."""
        return iter(self._rows)
