"""Ending an experiment: its figures, its verdict, and the last writes."""

from eval_protocol import stats
from eval_protocol._engine import Track
from eval_protocol._reports import (
    Baseline,
    gate_on_baseline,
    protect_fuller_entry,
    shows_flipped,
    transcript_text,
    write_rows,
)
from eval_protocol._results import (
    ExperimentResult,
    RowBrief,
    changed_rows,
    compare_scores,
    must_pass_failures,
    stored_scores,
    threshold_failures,
    unscored_failures,
)
from eval_protocol._spec import Case, Evaluation, MustPass, Settings
from eval_protocol.exceptions import FailedPreconditionError
from eval_protocol.runner._prepare import store_of

_FLIPPED_EXAMPLES = 10
_SHOWN_DIFFERENCE = 0.001


def conclude(
    track: Track, evaluation: Evaluation, case: Case, settings: Settings, baseline: Baseline | None, stopped: str | None
) -> ExperimentResult:
    """`stopped` says why the run did not reach its end."""
    result = track.result(complete=stopped is None)
    experiment = result.experiment
    if track.reused:
        result.notes.append(f"Resumed: {track.reused:,} of {experiment.total:,} rows were already done.")
    _note_uneven_runs(result)
    if stopped is not None:
        experiment.failures, experiment.passed = [stopped], False
    else:
        # A baseline with holes would weaken every later gate, so saving one counts as gating.
        has_gate = bool(experiment.passed_threshold or baseline or (track.must_pass and track.must_pass.rows))
        gated = has_gate or bool(settings.save_baseline)
        experiment.failures = [
            *unscored_failures(result.summary, experiment.total or 0, evaluation.max_unscored, gated=gated),
            *threshold_failures(result.summary, result.scores, experiment.passed_threshold),
            *_must_pass_failures(result, track.must_pass),
        ]
        if baseline and result.scores:
            gate_on_baseline(result, baseline)
        elif settings.rescore and experiment.rescored_from:
            _compare_with_old_scores(result, track, experiment.rescored_from)
        if settings.save_baseline and result.passed:
            protect_fuller_entry(result, case, settings)
        experiment.passed = False if experiment.failures else True if has_gate else None
    if result.comparison and shows_flipped(result):
        result.examples = changed_rows(result.comparison, map(RowBrief.of, result.rows()), _FLIPPED_EXAMPLES)
    if settings.row is not None:
        result.transcripts = list(map(transcript_text, result.rows()))
    _store(track, result, settings)
    return result


def _must_pass_failures(result: ExperimentResult, must_pass: MustPass | None) -> list[str]:
    failures = must_pass_failures(must_pass, result.scores, result.experiment.num_runs)
    if must_pass and not failures:
        count = len(must_pass.rows)
        result.notes.append(f"Must-pass rows: {count:,} of {count:,} passed." if count else "No must-pass row was run.")
    if must_pass and must_pass.absent:
        result.notes.append(f"Must-pass rows that are not in this run: {', '.join(must_pass.absent)}.")
    return failures


def _note_uneven_runs(result: ExperimentResult) -> None:
    """The score weighs runs alike, so the few rows left of a run that mostly failed count as much as a whole run."""
    experiment, summary = result.experiment, result.summary
    if summary.score is None or summary.scored == experiment.total or experiment.aggregation_method != "mean":
        return
    by_question = stats.estimate(result.scores.values()).mean
    if abs(by_question - summary.score) >= _SHOWN_DIFFERENCE:
        result.notes.append(
            f"Unscored rows left the runs uneven. The score, {summary.score:.3f}, is the mean of the runs; "
            f"the mean of the questions is {by_question:.3f}."
        )


def _compare_with_old_scores(result: ExperimentResult, track: Track, old: str) -> None:
    scores = stored_scores(store_of(track.logger, "--ep-rescore"), old)
    try:
        result.comparison = compare_scores(old, scores, result.experiment.experiment_id, result.scores)
    except FailedPreconditionError:
        result.notes.append(f"No question has a score both here and in {old}, so there is nothing to compare.")


def _store(track: Track, result: ExperimentResult, settings: Settings) -> None:
    logger = track.logger
    if not getattr(logger, "keeps_experiments", False):
        for row in result.rows():
            logger.log(row)
    track.check_stored()
    result.summary = track.experiment.summary or result.summary
    logger.log_experiment(track.experiment)
    logger.flush()
    write_rows(settings.output_dir, track.experiment, track.records())
