"""Did it get worse? Two sets of scores, paired by question."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal

from pydantic import Field

from eval_protocol import stats
from eval_protocol._spec import changes_between
from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from eval_protocol.exceptions import FailedPreconditionError
from eval_protocol.models import Model

Scores = Mapping[str, Sequence[float]]


class Comparison(Model):
    """B minus A, over the questions that both have scored."""

    a: str
    b: str
    score_a: float
    score_b: float
    difference: float
    standard_error: float | None
    ci_low: float | None
    ci_high: float | None
    p_value: float
    """Two-sided."""
    p_worse: float
    """One-sided. The verdict is "worse" when it is below 0.05."""
    detectable: float | None
    """The smallest true difference that this many questions would show four times in five."""
    verdict: Literal["better", "worse", "inconclusive"]
    questions: int
    only_in_a: int
    only_in_b: int
    improved: int
    regressed: int
    improved_rows: list[str]
    regressed_rows: list[str]
    changes: list[str] = Field(default_factory=list)
    """How the two were set up differently, in words: the model, its parameters, the dataset, the scoring function."""
    dataset_changed: bool = False


def note_changes(comparison: Comparison, marks_a: Mapping[str, str], marks_b: Mapping[str, str]) -> None:
    """Nothing is known of a run that was imported or logged by hand, which has no marks."""
    changes = changes_between(marks_a, marks_b) if marks_a and marks_b else {}
    comparison.changes, comparison.dataset_changed = list(changes.values()), "dataset" in changes


def compare_scores(a: str, scores_a: Scores, b: str, scores_b: Scores) -> Comparison:
    shared = [row_id for row_id in scores_b if row_id in scores_a]
    if not shared:
        raise FailedPreconditionError(
            f"{a} and {b} have no scored question in common. Questions are paired by row id, and a row without one is "
            "named after its content: give the rows ids, or change the prompt through system_prompt or preprocess_fn."
        )
    paired = stats.paired_difference({row_id: scores_a[row_id] for row_id in shared}, scores_b)
    return Comparison(
        **{**vars(paired), "improved": len(paired.improved), "regressed": len(paired.regressed)},
        a=a,
        b=b,
        score_a=fmean(fmean(scores_a[row_id]) for row_id in shared),
        score_b=fmean(fmean(scores_b[row_id]) for row_id in shared),
        only_in_a=len(scores_a) - len(shared),
        only_in_b=len(scores_b) - len(shared),
        improved_rows=paired.improved,
        regressed_rows=paired.regressed,
    )


def stored_scores(store: SqliteEvaluationRowStore, experiment_id: str) -> dict[str, list[float]]:
    scores: dict[str, list[float]] = {}
    for row in store.iter_scores(experiment_id):
        if row.score is not None:
            scores.setdefault(row.row_id or row.rollout_id, []).append(row.score)
    return scores


def compare_experiments(store: SqliteEvaluationRowStore, a: str, b: str) -> Comparison:
    """Compare two stored runs, each named by its id, a prefix of it, `latest` or `latest~1`."""
    runs = store.find_experiment(a), store.find_experiment(b)
    a, b = (run.experiment_id for run in runs)
    comparison = compare_scores(a, stored_scores(store, a), b, stored_scores(store, b))
    note_changes(comparison, *(run.fingerprint for run in runs))
    return comparison
