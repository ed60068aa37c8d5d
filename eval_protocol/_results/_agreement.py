"""Can the judge be believed? A stored run's scores against its labels."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from eval_protocol import stats
from eval_protocol.dataset_logger import Label, RowScore, SqliteEvaluationRowStore, labels_of
from eval_protocol.exceptions import ConfigurationError, FailedPreconditionError
from eval_protocol.models import Model

# The fewest with which the corrected interval's coverage has been simulated.
_ENOUGH_LABELS = 30
# In standard errors. A random draw strays this far less than once in a thousand.
_TELLING_GAP = 3.5


class Confusion(Model):
    true_passes: int
    false_passes: int
    false_fails: int
    true_fails: int


class Disagreement(Model):
    rollout_id: str
    row_id: str | None
    score: float
    label: bool
    note: str
    question: str
    answer: str
    reason: str | None


class AgreementChange(Model):
    """From the run that was re-scored to this one, over the labelled rollouts that both have scored."""

    experiment_id: str
    labels: int
    agreement_before: float
    agreement_after: float
    kappa_before: float | None
    kappa_after: float | None
    mended: int
    broken: int
    p_value: float
    verdict: Literal["rose", "fell", "inconclusive"]


class AgreementReport(Model):
    experiment_id: str
    pass_at: float
    labels: int
    """On scored rollouts."""
    scored: int
    judge_score: float
    """The mean of the questions, uncorrected."""
    confusion: Confusion
    agreement: float
    agreement_ci_low: float
    agreement_ci_high: float
    kappa: float | None
    false_pass_rate: stats.Rate | None
    false_fail_rate: stats.Rate | None
    corrected: stats.Corrected
    disagreements: list[Disagreement]
    warnings: list[str]
    rescored: AgreementChange | None


class _Rollout(NamedTuple):
    row_id: str
    score: float
    label: bool | None


_Place = tuple[int, int]


def agreement_report(
    store: SqliteEvaluationRowStore, run: str, *, pass_at: float = 0.5, limit: int | None = None
) -> AgreementReport:
    """The judge passes a score of `pass_at` or more. At most `limit` disagreements are listed."""
    if not math.isfinite(pass_at):
        raise ConfigurationError(f"The lowest passing score is {pass_at}. Give a number, such as 0.5.")
    experiment = store.find_experiment(run)
    run = experiment.experiment_id
    labels = labels_of(store, run)
    rollouts: dict[_Place, _Rollout] = {}
    used: list[Label] = []
    disagreements = []
    for place, row, score in _scored(store, run):
        label = labels.get(row.rollout_id)
        rollouts[place] = _Rollout(row.row_id or row.rollout_id, score, label.passed if label else None)
        if label:
            used.append(label)
            if label.passed != (score >= pass_at):
                disagreements.append(Disagreement(**row._asdict(), label=label.passed, note=label.note))
    if not used:
        raise FailedPreconditionError(
            f"No scored rollout of run {run} has a label. Label some in the viewer, or give `ep agree` --labels FILE."
        )
    questions = _by_question(rollouts.values())
    found = stats.agreement(questions, pass_at=pass_at)
    warnings = list(_warnings(questions, used, pass_at))
    if unused := len(labels) - len(used):
        warnings.append(f"Labels on unscored rollouts are left out: {unused:,}.")
    if experiment.status != "finished":
        warnings.append(f"The run is unfinished ({experiment.status}), so the figures are of its rows so far.")
    source = experiment.rescored_from
    return AgreementReport(
        experiment_id=run,
        pass_at=pass_at,
        labels=len(used),
        scored=len(rollouts),
        judge_score=fmean(fmean(score for score, _ in question) for question in questions),
        confusion=Confusion(**{name: getattr(found, name) for name in Confusion.model_fields}),
        agreement=found.agreement.rate,
        agreement_ci_low=found.agreement.ci_low,
        agreement_ci_high=found.agreement.ci_high,
        kappa=found.kappa,
        false_pass_rate=found.false_pass_rate,
        false_fail_rate=found.false_fail_rate,
        corrected=stats.corrected_score(questions),
        disagreements=disagreements[:limit],
        warnings=warnings,
        rescored=_change(store, source, rollouts, pass_at) if source else None,
    )


def _scored(store: SqliteEvaluationRowStore, run: str) -> Iterator[tuple[_Place, RowScore, float]]:
    """With the place that each has, or that re-scoring would give it."""
    seen: set[_Place] = set()
    for position, row in enumerate(store.iter_scores(run)):
        place = position if row.row_index is None else row.row_index, row.run_index or 0
        if place in seen:  # Training plays a row again at later steps.
            place = -1, position
        seen.add(place)
        if row.score is not None:
            yield place, row, row.score


def _by_question(rollouts: Iterable[_Rollout]) -> list[list[tuple[float, bool | None]]]:
    questions: dict[str, list[tuple[float, bool | None]]] = {}
    for row_id, score, label in rollouts:
        questions.setdefault(row_id, []).append((score, label))
    return list(questions.values())


def _warnings(
    questions: Sequence[Sequence[tuple[float, bool | None]]], labels: Sequence[Label], pass_at: float
) -> Iterator[str]:
    scores = [score for question in questions for score, _ in question]
    labelled = sum(any(label is not None for _, label in question) for question in questions)
    if labelled < _ENOUGH_LABELS:
        yield (
            f"Too few labels: they cover {labelled} question{'s' * (labelled > 1)}, "
            f"and the figures need at least {_ENOUGH_LABELS} to be relied on."
        )
    if len(labels) < len(scores):
        if picked := sum(not label.drawn_at_random for label in labels):
            yield (
                f"{picked:,} of {len(labels):,} labels are not known to have been drawn at random. "
                "If those rows were picked, the corrected score and the rates are biased."
            )
        share = fmean(score >= pass_at for score in scores)
        sampled = fmean(score >= pass_at for question in questions for score, label in question if label is not None)
        if abs(sampled - share) > _TELLING_GAP * math.sqrt(share * (1 - share) / labelled) + 1 / labelled:
            yield (
                f"The labelled rows do not look drawn at random: the judge passed {sampled:.0%} of them, "
                f"and {share:.0%} of all rows."
            )
    if min(scores) < 0 or max(scores) > 1:
        yield f"Scores run from {min(scores):g} to {max(scores):g}, and {pass_at:g} or more is taken for a pass."


def _change(
    store: SqliteEvaluationRowStore, source: str, rollouts: Mapping[_Place, _Rollout], pass_at: float
) -> AgreementChange | None:
    old_labels = labels_of(store, source)
    pairs = [
        (now._replace(score=score), now)
        for place, row, score in _scored(store, source)
        # A rollout that a resume has played again has lost the label that the two shared.
        if (now := rollouts.get(place)) and now.label is not None and row.rollout_id in old_labels
    ]
    if not pairs:
        return None
    sides = [_by_question(side) for side in zip(*pairs, strict=True)]
    before, after = (stats.agreement(side, pass_at=pass_at) for side in sides)
    was_right, is_right = (
        {str(at): [float((score >= pass_at) == label) for score, label in question] for at, question in enumerate(side)}
        for side in sides
    )
    paired = stats.paired_difference(was_right, is_right)
    steps = [new - old for at in is_right for old, new in zip(was_right[at], is_right[at], strict=True)]
    return AgreementChange(
        experiment_id=source,
        labels=len(pairs),
        agreement_before=before.agreement.rate,
        agreement_after=after.agreement.rate,
        kappa_before=before.kappa,
        kappa_after=after.kappa,
        mended=steps.count(1),
        broken=steps.count(-1),
        p_value=paired.p_value,
        verdict="rose" if paired.verdict == "better" else "fell" if paired.verdict == "worse" else "inconclusive",
    )
