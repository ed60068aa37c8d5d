"""Results as plain sentences and table cells, shared by the terminal and the Markdown report."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence

from eval_protocol._results import Comparison, ExperimentResult, RowBrief
from eval_protocol._secrets import scrub
from eval_protocol._spec import LABEL
from eval_protocol._text import one_line
from eval_protocol.models import POLICY, Experiment, RoleUsage, Summary

_CAUSES_SHOWN = 5
_LONG_START = 8
_WHOLE_MARKS = ("variant", "evaluation_test_kwargs")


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
    rows = list(map(_cells, results, _names(results)))
    columns = {heading: [row[heading] for row in rows] for heading in (rows[0] if rows else ())}
    return {heading: [cell or "-" for cell in cells] for heading, cells in columns.items() if any(cells)}


def _cells(result: ExperimentResult, name: str) -> dict[str, str | None]:
    experiment, summary = result.experiment, result.summary
    repeats = summary.pass_at_k is not None
    return {
        "eval": name,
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


def _names(results: Sequence[ExperimentResult]) -> list[str]:
    """Each eval's name, with its label and whatever else tells its line from others with the same eval and model."""
    twins: dict[tuple[str, str | None, str | None], list[int]] = {}
    for place, experiment in enumerate(result.experiment for result in results):
        twins.setdefault((experiment.name, experiment.model, experiment.fingerprint.get(LABEL)), []).append(place)
    names = {}
    for (name, _, label), places in twins.items():
        distinctions = _distinctions([results[place].experiment for place in places])
        for place, distinction in zip(places, distinctions, strict=True):
            added = ", ".join(filter(None, [one_line(label or "", 40), distinction]))
            names[place] = one_line(f"{name} [{added}]" if added else name)
    return [names[place] for place in range(len(results))]


def _distinctions(twins: Sequence[Experiment]) -> list[str]:
    if len(twins) < 2:
        return [""]
    settings = [_case_settings(twin) for twin in twins]
    parts: list[list[str]] = [[] for _ in twins]
    for name in dict.fromkeys(name for own in settings for name in own):
        values = [own.get(name) for own in settings]
        if len(set(values)) > 1:
            # Prompts often differ only at their end.
            shared = os.path.commonprefix([value or "" for value in values]).rpartition(" ")[0]  # noqa: RUF071
            start = len(shared) + 1 if len(shared) > _LONG_START else 0
            lead = "" if name in _WHOLE_MARKS else f"{name}="
            for own, value in zip(parts, values, strict=True):
                own += [] if value is None else [f"{lead}{'...' * bool(start)}{value[start:]}"]
    texts = [one_line(", ".join(own), 40) for own in parts]
    counts = Counter(texts)
    return [
        text if text and counts[text] == 1 else ", ".join(filter(None, [str(number), text]))
        for number, text in enumerate(texts, 1)
    ]


def _case_settings(experiment: Experiment) -> dict[str, str]:
    params = {
        name: json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
        for name, value in experiment.completion_params.items()
    }
    return {name: experiment.fingerprint.get(name, "") for name in _WHOLE_MARKS} | params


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
