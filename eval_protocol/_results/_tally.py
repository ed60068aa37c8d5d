"""Running totals of an experiment's rows, in a few bytes each, and the Summary that they make."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from eval_protocol import stats
from eval_protocol._words import common_wording
from eval_protocol.models import (
    EvaluationRow,
    MetricSummary,
    RemarkTotals,
    Spent,
    Summary,
    add_spending,
    note_spending,
    spending_of,
)

_MOST_CAUSES = 20
_OTHER_CAUSES = "Other causes"
# Request ids, addresses and token counts differ from row to row. Three digits may be an HTTP status, and are kept.
_VARYING = re.compile(r"\b(?=[\w-]*\d)[\w-]{8,}\b|\d{4,}")


def cause_kind(cause: str) -> str:
    """What causes that differ only in an id or a count have in common."""
    return _VARYING.sub("#", " ".join(cause.split())[:300])


class _Scores:
    def __init__(self) -> None:
        self.questions = array("I")
        self.values = array("d")

    def add(self, question: int, value: float) -> None:
        self.questions.append(question)
        self.values.append(value)

    def grouped(self, keys: Iterable[int] | None = None) -> dict[int, list[float]]:
        groups: dict[int, list[float]] = {}
        for key, value in zip(self.questions if keys is None else keys, self.values, strict=True):
            groups.setdefault(key, []).append(value)
        return groups


class Tally:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.score_sum = 0.0
        self.spending: dict[str, Spent] = {}
        self._question_numbers: dict[str, int] = {}
        self._scores = _Scores()
        self._runs = array("I")
        self._metrics: dict[str, _Scores] = {}
        self._truncated = 0
        self._causes: Counter[str] = Counter()
        self._cause_examples: dict[str, str] = {}
        self._remarks = RemarkTotals()

    def add(self, row: EvaluationRow) -> None:
        """Count a row that has ended."""
        outcome, result = row.get_outcome(), row.evaluation_result
        self.outcomes[outcome] += 1
        self._truncated += row.is_truncated()
        add_spending(self.spending, spending_of(row))
        self._remarks.add(row)
        if outcome != "scored" or result is None:
            self._add_cause(row.get_unscored_cause() or "Unknown")
            return
        question = self._question_numbers.setdefault(row.input_metadata.row_id or "", len(self._question_numbers))
        self._scores.add(question, result.score)
        self._runs.append(row.execution_metadata.run_index or 0)
        self.score_sum += result.score
        for name, metric in result.metrics.items():
            if metric.is_score_valid and math.isfinite(metric.score):
                self._metrics.setdefault(name, _Scores()).add(question, metric.score)

    def _add_cause(self, cause: str) -> None:
        line, kind = " ".join(cause.split())[:300], cause_kind(cause)
        if kind not in self._causes and len(self._causes) >= _MOST_CAUSES:
            kind = line = _OTHER_CAUSES
        self._causes[kind] += 1
        if (known := self._cause_examples.setdefault(kind, line)) != line:
            self._cause_examples[kind] = common_wording([known, line])

    def scores_by_question(self) -> dict[str, list[float]]:
        groups = self._scores.grouped()
        return {row_id: groups[number] for row_id, number in self._question_numbers.items()}

    def summary(self, aggregation_method: str = "mean", num_runs: int = 1) -> Summary:
        causes: Counter[str] = Counter()
        for kind, count in self._causes.items():
            causes[self._cause_examples[kind]] += count
        summary = Summary(
            questions=len(self._question_numbers),
            scored=self.outcomes["scored"],
            errors=self.outcomes["error"],
            invalid=self.outcomes["invalid"],
            aborted=self.outcomes["aborted"],
            truncated=self._truncated,
            metrics={name: _metric_summary(scores) for name, scores in sorted(self._metrics.items())},
            causes=dict(causes.most_common()),
            remarks=self._remarks.sentences(),
        )
        note_spending(summary, self.spending)
        if not summary.scored:
            return summary
        questions = list(self._scores.grouped().values())
        summary.score = self._aggregate(aggregation_method)
        if aggregation_method == "mean":
            estimate = stats.estimate(questions)
            summary.standard_error = estimate.standard_error
            if estimate.ci_low is not None and estimate.ci_high is not None:
                # Unscored repeats can take the mean of the runs away from the mean of the questions.
                summary.ci_low = min(estimate.ci_low, summary.score)
                summary.ci_high = max(estimate.ci_high, summary.score)
        if num_runs > 1:
            summary.pass_at_k = stats.pass_at_k(questions, num_runs)
            summary.pass_all_k = stats.pass_all_k(questions, num_runs)
        return summary

    def _aggregate(self, method: str) -> float:
        if method == "bootstrap":
            return stats.bootstrap_mean(self._scores.values)
        run_scores = [fmean(scores) for scores in self._scores.grouped(self._runs).values()]
        return max(run_scores) if method == "max" else min(run_scores) if method == "min" else fmean(run_scores)


def _metric_summary(scores: _Scores) -> MetricSummary:
    estimate = stats.estimate(scores.grouped().values())
    return MetricSummary(mean=estimate.mean, ci_low=estimate.ci_low, ci_high=estimate.ci_high)
