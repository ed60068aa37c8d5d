import heapq
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING

import click

from eval_protocol._text import one_line, printable
from eval_protocol.cli._options import db_option, json_option
from eval_protocol.cli._stored import (
    echo_json,
    echo_table,
    existing_store,
    number_text,
    scored_text,
    verdict_text,
    with_summary,
)

if TYPE_CHECKING:
    from eval_protocol.dataset_logger import RowScore
    from eval_protocol.models import EvaluationRow, Experiment, Summary

_LISTED_ROWS = 10


@click.command("show")
@click.argument("ref", metavar="[ID]", default="latest")
@click.option("--all", "show_all", is_flag=True, help="List every row in dataset order, not just the worst.")
@db_option
@json_option
def command(ref: str, show_all: bool, db_path: Path | None, as_json: bool) -> None:
    """Show a run, or one rollout's transcript.

    ID is a rollout's id, a run's id or the start of it, `latest` (the default) or `latest~N`.
    """
    store = existing_store(db_path)
    if row := store.get_row(ref):
        echo_json(row) if as_json else _echo_rollout(row)
        return
    run, summary = with_summary(store, store.find_experiment(ref))
    scores = store.iter_scores(run.experiment_id)
    if as_json:
        echo_json({"run": run, "rows": [score._asdict() for score in scores]})
        return
    _echo_run(run, summary)
    listed = list(scores) if show_all else heapq.nsmallest(_LISTED_ROWS + 1, scores, key=_worst_first)
    _echo_scores(listed if show_all else listed[:_LISTED_ROWS])
    if not show_all and len(listed) > _LISTED_ROWS:
        click.echo(
            f"\nThese are the {_LISTED_ROWS} worst rows. --all lists every row, and `ep show ROLLOUT` opens one."
        )


def _worst_first(row: "RowScore") -> tuple[bool, float]:
    return row.outcome == "running", -math.inf if row.score is None else row.score


def _echo_facts(facts: list[tuple[str, object]]) -> None:
    for label, value in facts:
        if value not in (None, ""):
            text = printable(str(value)).replace("\n", "\n" + " " * 12)
            click.echo(f"{click.style(label.ljust(11), bold=True)} {text}")


def _echo_run(run: "Experiment", summary: "Summary") -> None:
    from eval_protocol._reports import cause_lines, duration_text, score_text

    params = {name: value for name, value in run.completion_params.items() if name != "model"}
    counts = {
        "errors": summary.errors,
        "invalid": summary.invalid,
        "aborted": summary.aborted,
        "truncated": summary.truncated,
    }
    metrics = (f"{name} {number_text(metric.mean)}" for name, metric in summary.metrics.items())
    _echo_facts(
        [
            ("Run", run.experiment_id),
            ("Eval", run.name),
            ("Model", run.model),
            ("Parameters", json.dumps(params, ensure_ascii=False) if params else None),
            ("Started", f"{run.created_at.astimezone():%Y-%m-%d %H:%M:%S}"),
            ("Duration", None if run.duration_seconds is None else duration_text(run.duration_seconds)),
            ("Rescored", run.rescored_from and f"from {run.rescored_from}"),
            ("Status", "\n".join([verdict_text(run), *run.failures])),
            ("Score", score_text(summary)),
            ("Threshold", run.passed_threshold and run.passed_threshold.success),
            ("Scored", ", ".join([scored_text(run, summary), *(f"{what}: {n}" for what, n in counts.items() if n)])),
            (f"pass@{run.num_runs}", None if summary.pass_at_k is None else number_text(summary.pass_at_k)),
            (f"pass^{run.num_runs}", None if summary.pass_all_k is None else number_text(summary.pass_all_k)),
            ("Metrics", ", ".join(metrics)),
            ("Tokens", None if summary.total_tokens is None else f"{summary.total_tokens:,}"),
            ("Cost", None if summary.cost_dollars is None else f"${summary.cost_dollars:.4f}"),
            *_spending_facts(summary),
            ("Unscored", "\n".join(cause_lines(summary))),
            ("Remarks", "\n".join(summary.remarks)),
        ]
    )


def _spending_facts(summary: "Summary") -> list[tuple[str, object]]:
    from eval_protocol._reports import cost_text, usage_lines

    roles = summary.usage_by_role
    if not any(usage.calls for usage in roles.values()):
        return []
    return [("Calls", "\n".join(usage_lines(roles))), ("Total cost", cost_text(summary.total_cost_dollars))]


def _echo_scores(scores: "list[RowScore]") -> None:
    lines = [
        (
            printable(row.rollout_id),
            (row.outcome if row.score is None else number_text(row.score)) + (" (truncated)" if row.truncated else ""),
            one_line(row.question, 32),
            one_line(row.answer, 32),
            one_line(row.expected or "", 16),
            one_line(row.reason or "", 48),
        )
        for row in scores
    ]
    if lines:
        click.echo()
        echo_table(("Rollout", "Score", "Question", "Answer", "Expected", "Reason"), lines)


def _echo_rollout(row: "EvaluationRow") -> None:
    from eval_protocol._reports import message_text
    from eval_protocol.models import Summary, note_spending, spending_of

    note_spending(spending := Summary(), spending_of(row))
    execution, result, score = row.execution_metadata, row.evaluation_result, row.get_score()
    metrics = [
        f"{name} {number_text(metric.score) if metric.is_score_valid else 'invalid'}  {metric.reason}"
        for name, metric in (result.metrics if result else {}).items()
    ]
    _echo_facts(
        [
            ("Rollout", execution.rollout_id),
            ("Run", execution.experiment_id),
            ("Row", row.input_metadata.row_id),
            ("Model", row.input_metadata.completion_params.get("model")),
            ("Score", f"none ({row.get_outcome()})" if score is None else number_text(score)),
            ("Cause", row.get_unscored_cause()),
            ("Reason", result and result.reason),
            ("Metrics", "\n".join(metrics)),
            ("Expected", row.ground_truth),
            ("Truncated", "yes" if row.is_truncated() else None),
            (
                "Tokens",
                execution.usage and f"{execution.usage.prompt_tokens} in, {execution.usage.completion_tokens} out",
            ),
            *_spending_facts(spending),
        ]
    )
    for heading, body in map(message_text, row.messages):
        click.secho(f"\n{heading}", bold=True)
        click.echo(body)
