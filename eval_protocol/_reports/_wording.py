"""Results as plain sentences and table cells, shared by the terminal and the Markdown report."""

from collections.abc import Mapping, Sequence

from eval_protocol._results import Comparison, ExperimentResult, RowBrief
from eval_protocol._secrets import scrub
from eval_protocol._text import one_line
from eval_protocol.models import POLICY, RoleUsage, Summary

_CAUSES_SHOWN = 5


def score_text(summary: Summary) -> str:
    if summary.score is None:
        return "none"
    interval = "" if summary.ci_low is None else f" [{summary.ci_low:.3f}, {summary.ci_high:.3f}]"
    return f"{summary.score:.3f}{interval}"


def duration_text(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def cost_text(dollars: float | None) -> str:
    return "unknown" if dollars is None else f"${dollars:.{2 if dollars >= 1 else 4}f}"


def usage_lines(roles: Mapping[str, RoleUsage]) -> list[str]:
    return [f"{one_line(role, 40)}: {_usage_text(usage)}" for role, usage in roles.items()]


def _usage_text(usage: RoleUsage) -> str:
    counts = {"call": usage.calls, "token": usage.total_tokens}
    parts = [f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count is not None]
    return ", ".join([*parts, "cost unknown" if usage.cost_dollars is None else cost_text(usage.cost_dollars)])


def role_remarks(summary: Summary) -> list[str]:
    """Nothing when the table's own figures, which are the policy's, say it all."""
    return [f"Usage by role. {'; '.join(usage_lines(summary.usage_by_role))}."] if _has_other_roles(summary) else []


def _has_other_roles(summary: Summary) -> bool:
    return bool(summary.usage_by_role.keys() - {POLICY})


def verdict_text(result: ExperimentResult) -> str:
    if result.experiment.status == "aborted":
        return "stopped"
    return {True: "passed", False: "failed", None: "no gate"}[result.experiment.passed]


def results_table(results: Sequence[ExperimentResult]) -> dict[str, list[str]]:
    """Columns by heading. Those that no result has a figure for are left out."""
    rows = [_cells(result, results) for result in results]
    columns = {heading: [row[heading] for row in rows] for heading in (rows[0] if rows else ())}
    return {heading: [cell or "-" for cell in cells] for heading, cells in columns.items() if any(cells)}


def _cells(result: ExperimentResult, everyone: Sequence[ExperimentResult]) -> dict[str, str | None]:
    experiment, summary = result.experiment, result.summary
    repeats = summary.pass_at_k is not None
    return {
        "eval": one_line(experiment.name + _distinction(result, everyone)),
        "model": one_line(experiment.model or "-"),
        "score [95%]": score_text(summary),
        "pass@k": f"{summary.pass_at_k:.3f} @{experiment.num_runs}" if repeats else None,
        "pass^k": f"{summary.pass_all_k:.3f}" if repeats else None,
        "scored": f"{summary.scored:,}/{experiment.total or 0:,}",
        "truncated": f"{summary.truncated:,}",
        "tokens": "-" if summary.total_tokens is None else f"{summary.total_tokens:,}",
        "cost": None if summary.cost_dollars is None else cost_text(summary.cost_dollars),
        "total cost": cost_text(summary.total_cost_dollars) if _has_other_roles(summary) else None,
        "time": duration_text(experiment.duration_seconds or 0),
        "verdict": verdict_text(result),
    }


def _distinction(result: ExperimentResult, everyone: Sequence[ExperimentResult]) -> str:
    """What tells this line from others with the same eval and model."""
    mine = result.experiment
    twins = [r.experiment for r in everyone if (r.experiment.name, r.experiment.model) == (mine.name, mine.model)]
    if len(twins) < 2:
        return ""
    differing = [
        value if name in ("variant", "evaluation_test_kwargs") else f"{name.rpartition('.')[2]}={value}"
        for name, value in mine.fingerprint.items()
        if name.startswith(("completion_params.", "variant", "evaluation_test_kwargs"))
        and any(twin.fingerprint.get(name) != value for twin in twins)
    ]
    position = next(number for number, twin in enumerate(twins, 1) if twin is mine)
    return f" [{one_line(', '.join(differing), 40) or position}]"


def summary_line(result: ExperimentResult) -> str:
    experiment, summary = result.experiment, result.summary
    return (
        f"EP Summary | suite={experiment.name} model={experiment.model} agg={score_text(summary)} "
        f"runs={experiment.num_runs} rows={experiment.total} scored={summary.scored} "
        f"unscored={(experiment.total or 0) - summary.scored} truncated={summary.truncated}"
    )


def comparison_lines(comparison: Comparison) -> list[str]:
    c = comparison
    interval = "" if c.ci_low is None else f" [{c.ci_low:+.3f}, {c.ci_high:+.3f}]"
    lines = [
        f"{c.verdict.capitalize()}: {c.score_a:.3f} to {c.score_b:.3f}, a difference of {c.difference:+.3f}{interval}, "
        f"p = {c.p_value:.2g} (one-sided {c.p_value / 2:.2g})."
        if c.verdict != "inconclusive"
        else f"Inconclusive: {c.score_a:.3f} to {c.score_b:.3f}, a difference of {c.difference:+.3f}{interval}, "
        f"p = {c.p_value:.2g}.",
        f"Of {c.questions:,} paired questions, {c.improved:,} improved and {c.regressed:,} regressed.",
        "So few questions cannot reliably detect a difference of any size."
        if c.detectable is None
        else f"This many can reliably detect a difference of {c.detectable:.3f} or more.",
    ]
    if c.only_in_a or c.only_in_b:
        lines.append(
            f"The rows differ: {c.only_in_a:,} questions have a score only before, and {c.only_in_b:,} only after. "
            "They are left out."
        )
    return lines


def change_lines(comparison: Comparison) -> list[str]:
    """Kept apart from the figures, since they quote the user's text."""
    lines = [f"Changed: {one_line(change.removeprefix('completion_params.'), 250)}." for change in comparison.changes]
    if comparison.dataset_changed and not (comparison.only_in_a or comparison.only_in_b):
        lines.append("The rows differ under the same ids. Check that each id is still the same question.")
    return lines


def cause_lines(summary: Summary) -> list[str]:
    causes = list(summary.causes.items())
    lines = [f"{count:,} x {one_line(scrub(cause), 300)}" for cause, count in causes[:_CAUSES_SHOWN]]
    if others := sum(count for _, count in causes[_CAUSES_SHOWN:]):
        lines.append(f"{others:,} x other causes")
    return lines


def brief_line(brief: RowBrief) -> str:
    parts = [f"{one_line(brief.question, 50)} -> {one_line(brief.answer, 50) or '(no answer)'}"]
    if brief.reason:
        parts.append(f"({one_line(brief.reason, 80)})")
    elif brief.expected is not None:
        parts.append(f"(expected {one_line(brief.expected, 40)})")
    return scrub(f"{brief.score:.3g}  {one_line(brief.row_id or '', 40)}  {' '.join(parts)}")


def failure_text(result: ExperimentResult) -> str:
    """Why a result failed, in the few lines that stand in for a traceback."""
    experiment, summary = result.experiment, result.summary
    lines = [one_line(failure, 1000) for failure in experiment.failures]
    lines.append(
        f"{experiment.model or experiment.name}: score {score_text(summary)}, "
        f"{summary.scored:,} of {experiment.total:,} scored, {summary.truncated:,} truncated. "
        f"Run {experiment.experiment_id}."
    )
    if experiment.status == "aborted":
        return "\n".join(lines)
    if result.comparison:
        lines += [*comparison_lines(result.comparison), *change_lines(result.comparison)]
    if summary.causes:
        lines += ["Unscored rows:", *(f"  {line}" for line in cause_lines(summary))]
    if examples := [brief for brief in result.examples if worth_showing(result, brief)][:5]:
        lines += [f"{examples_title(result)}:", *(f"  {brief_line(brief)}" for brief in examples)]
    return "\n".join(lines)


def shows_flipped(result: ExperimentResult) -> bool:
    return result.comparison is not None and result.comparison.improved + result.comparison.regressed > 0


def examples_title(result: ExperimentResult) -> str:
    return "Rows that changed" if shows_flipped(result) else "Lowest scores"


def worth_showing(result: ExperimentResult, brief: RowBrief) -> bool:
    """A perfect row is among the lowest only for want of others."""
    return shows_flipped(result) or brief.score != 1 or (result.summary.score or 0) > 1
