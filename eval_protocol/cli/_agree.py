"""`ep agree`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from eval_protocol._text import one_line, printable
from eval_protocol.cli._options import db_option, json_option
from eval_protocol.cli._stored import count_of, echo_json, echo_table, existing_store, number_text

if TYPE_CHECKING:
    from eval_protocol._results import AgreementReport
    from eval_protocol.stats import Rate

_CHANGES = {"rose": "rose", "fell": "fell", "inconclusive": "did not clearly change"}


@click.command("agree", short_help="Check a run's judge against labels, and correct its score.")
@click.argument("ref", metavar="[RUN]", default="latest")
@click.option("--labels", metavar="FILE", help="Store these first: columns label, and rollout_id or row_id.")
@click.option("--random", "at_random", is_flag=True, help="The file's rows were drawn at random.")
@click.option("--pass-at", type=float, default=0.5, show_default=True, help="The lowest score that is a pass.")
@click.option("--rows", type=click.IntRange(min=0), default=10, show_default=True, help="Disagreements to show.")
@db_option
@json_option
def command(
    ref: str, labels: str | None, at_random: bool, pass_at: float, rows: int, db_path: Path | None, as_json: bool
) -> None:
    """Check a run's scores against labels, and correct its score for the judge's errors.

    RUN is an id, the start of one, `latest` (the default) or `latest~N`.
    """
    from eval_protocol._results import agreement_report, label_from_file

    if at_random and labels is None:
        raise click.UsageError("--random describes a file, so it needs --labels.")
    store = existing_store(db_path)
    run = store.find_experiment(ref).experiment_id
    if labels is not None:
        stored = label_from_file(store, run, labels, drawn_at_random=at_random)
        if not as_json:
            click.echo(f"Stored {count_of(stored, 'label')}.", err=True)
    report = agreement_report(store, run, pass_at=pass_at)
    if as_json:
        echo_json(report)
        return
    _echo_figures(report)
    for warning in report.warnings:
        click.secho(f"\nWarning: {warning}", fg="yellow")
    _echo_disagreements(report, rows)


def _interval(value: float, low: float, high: float) -> str:
    return f"{value:.3f} [{low:.3f}, {high:.3f}]"


def _rate(rate: "Rate | None", label: str) -> str:
    if rate is None:
        return f"-  no rollout is labelled {label}"
    return f"{_interval(rate.rate, rate.ci_low, rate.ci_high)}  {rate.count:,} of {rate.total:,} labelled {label}"


def _echo_figures(report: "AgreementReport") -> None:
    cells, corrected = report.confusion, report.corrected
    click.echo(
        f"Run {one_line(report.experiment_id)}: {report.labels:,} of {report.scored:,} scored rollouts are labelled. "
        f"The judge passes {report.pass_at:g} or more.\n"
    )
    echo_table(
        ("", "Labelled pass", "Labelled fail"),
        [
            ("Judge passed", f"{cells.true_passes:,}", f"{cells.false_passes:,}"),
            ("Judge failed", f"{cells.false_fails:,}", f"{cells.true_fails:,}"),
        ],
    )
    facts = {
        "Agreement": _interval(report.agreement, report.agreement_ci_low, report.agreement_ci_high),
        "Kappa": number_text(report.kappa),
        "False passes": _rate(report.false_pass_rate, "fail"),
        "False fails": _rate(report.false_fail_rate, "pass"),
        "Judge's score": number_text(report.judge_score),
        "Labels alone": _interval(corrected.labels_score, corrected.labels_ci_low, corrected.labels_ci_high),
        "Corrected score": _interval(corrected.score, corrected.ci_low, corrected.ci_high),
    }
    click.echo("\n".join(["", *(f"{name:<16} {text}" for name, text in facts.items())]))
    if change := report.rescored:
        click.echo(
            f"\nAgreement {_CHANGES[change.verdict]} since {one_line(change.experiment_id)}: "
            f"{change.agreement_before:.3f} to {change.agreement_after:.3f} on {count_of(change.labels, 'label')} "
            f"({change.mended:,} mended, {change.broken:,} broken, p = {change.p_value:.2g})."
        )


def _echo_disagreements(report: "AgreementReport", limit: int) -> None:
    lines = [
        (
            printable(row.rollout_id),
            number_text(row.score),
            "pass" if row.label else "fail",
            *(one_line(text or "", 32) for text in (row.question, row.answer, row.reason, row.note)),
        )
        for row in report.disagreements[:limit]
    ]
    if lines:
        click.echo(f"\nDisagreements ({len(lines):,} of {len(report.disagreements):,}):")
        echo_table(("Rollout", "Score", "Label", "Question", "Answer", "Reason", "Note"), lines)
