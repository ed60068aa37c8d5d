"""`ep compare`."""

from pathlib import Path

import click

from eval_protocol._text import one_line
from eval_protocol.cli._options import db_option, json_option
from eval_protocol.cli._stored import echo_json, existing_store, patient_connection


@click.command("compare", short_help="Did it get worse? Pair two runs by question.")
@click.argument("a")
@click.argument("b")
@click.option("--markdown", is_flag=True, help="Print a report for a pull request.")
@click.option("--rows", type=click.IntRange(min=0), default=10, show_default=True, help="Changed rows to show.")
@db_option
@json_option
def command(a: str, b: str, markdown: bool, rows: int, db_path: Path | None, as_json: bool) -> None:
    """Compare run B with run A. Each is an id, a prefix of one, `latest` or `latest~1`."""
    from eval_protocol._reports import brief_line, change_lines, comparison_lines, comparison_report
    from eval_protocol._results import RowBrief, changed_rows
    from eval_protocol._side_by_side import contrast_lines
    from eval_protocol.runner import compare_experiments

    if markdown and as_json:
        raise click.UsageError("Give --markdown or --json, not both.")
    store = existing_store(db_path)
    comparison = compare_experiments(store, a, b)
    if as_json:
        echo_json(comparison)
        return
    scored = (RowBrief.model_validate(row._asdict()) for row in store.iter_scores(comparison.b))
    changed = changed_rows(comparison, scored, rows)
    with patient_connection(store) as db:
        lines = contrast_lines(db, store.find_experiment(comparison.a), store.find_experiment(comparison.b), rows)
    if markdown:
        click.echo(comparison_report(comparison, changed), nl=False)
        if lines:  # Indented, they are a block of code, whatever they hold.
            click.echo("\n".join(["", "## What differs", *(line and f"    {line}" for line in lines)]))
        return
    for label, run in (("A", store.find_experiment(comparison.a)), ("B", store.find_experiment(comparison.b))):
        state = "" if run.status == "finished" else f"  ({run.status})"
        click.echo(f"{label}  {one_line(run.experiment_id)}  {one_line(run.name)}  {one_line(run.model or '-')}{state}")
    click.echo("\n".join(["", *comparison_lines(comparison), *change_lines(comparison), *lines]))
    regressed = set(comparison.regressed_rows)
    for title, went_down in (("Regressed", True), ("Improved", False)):
        if briefs := [f"  {brief_line(brief)}" for brief in changed if (brief.row_id in regressed) == went_down]:
            click.echo("\n".join(["", f"{title}, as in B:", *briefs]))
