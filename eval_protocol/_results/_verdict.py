"""The gate: every reason for which an experiment fails."""

from eval_protocol import stats
from eval_protocol._results._compare import Scores
from eval_protocol._spec import MustPass
from eval_protocol.models import EvaluationThreshold, Summary

# The mean of 0.7 and 0.7 and 0.7 is a hair below 0.7.
_ROUNDING = 1e-12
_NAMED_ROWS = 10


def unscored_failures(summary: Summary, total: int, max_unscored: float, *, gated: bool) -> list[str]:
    """Without a gate, a scorer may decline rows. With one, that would let it pass on whichever rows are left."""
    if not summary.scored:
        return [f"None of the {total:,} rows was scored."]
    counted = total - summary.scored - (0 if gated else summary.invalid)
    if counted <= max_unscored * total + _ROUNDING:
        return []
    return [
        f"{counted:,} of {total:,} rows ({counted / total:.1%}) are unscored, and max_unscored is {max_unscored:g}."
    ]


def must_pass_failures(must_pass: MustPass | None, scores: Scores, num_runs: int) -> list[str]:
    """Every repeat of such a row needs a score of 1 or more. One without a score has not passed."""
    failed = []
    for row_id, count in must_pass.rows.items() if must_pass else ():
        own = scores.get(row_id, ())
        if min(own, default=1) < 1 - _ROUNDING:
            failed.append(f"{row_id} scored {min(own):.6g}")
        elif len(own) < count * num_runs:
            failed.append(f"{row_id} is unscored")
    if not (must_pass and failed):
        return []
    more = f", and {len(failed) - _NAMED_ROWS:,} more" if failed[_NAMED_ROWS:] else ""
    return [
        f"{len(failed):,} of {len(must_pass.rows):,} must-pass rows failed: {', '.join(failed[:_NAMED_ROWS])}{more}."
    ]


def threshold_failures(summary: Summary, scores: Scores, threshold: EvaluationThreshold | None) -> list[str]:
    if threshold is None or summary.score is None:
        return []
    failures = []
    if not summary.score >= threshold.success - _ROUNDING:
        digits = next(n for n in range(3, 17) if round(summary.score, n) < threshold.success)
        failures.append(f"The score {summary.score:.{digits}f} is below the threshold {threshold.success:g}.")
    if (limit := threshold.standard_error) is not None:
        error = stats.estimate(scores.values()).standard_error
        if error is None:
            failures.append(f"The standard error must be at most {limit:g}, but these scores cannot tell what it is.")
        elif error > limit:
            failures.append(
                f"The standard error {error:.3f} is above the limit {limit:g}. More questions would lower it."
            )
    return failures
