from pathlib import Path

import click

from eval_protocol._text import one_line, printable
from eval_protocol.cli._options import db_option, json_option
from eval_protocol.cli._stored import echo_json, echo_table, existing_store, scored_text, verdict_text, with_summary


@click.command("runs")
@click.argument("name", required=False)
@click.option("-n", "--limit", type=click.IntRange(0), default=20, show_default=True, help="How many; 0 lists all.")
@db_option
@json_option
def command(name: str | None, limit: int, db_path: Path | None, as_json: bool) -> None:
    """List stored runs, newest first.

    With NAME, only the runs of that eval.
    """
    from eval_protocol._reports import score_text
    from eval_protocol._spec import LABEL

    store = existing_store(db_path)
    found = store.list_experiments(name, limit + 1 if limit else None)
    runs = [with_summary(store, run) for run in found[: limit or None]]
    if as_json:
        echo_json([run for run, _ in runs])
    elif not runs:
        click.echo(printable(f"No runs{f' of {name}' if name else ''} in {store.db_path}."))
    else:
        lines = [
            (
                printable(run.experiment_id),
                f"{run.created_at.astimezone():%Y-%m-%d %H:%M}",
                one_line(run.name + (f" [{run.fingerprint[LABEL]}]" if LABEL in run.fingerprint else ""), 60),
                one_line(run.model or "-", 40),
                score_text(summary),
                scored_text(run, summary),
                verdict_text(run),
            )
            for run, summary in runs
        ]
        echo_table(("Run", "Started", "Eval", "Model", "Score [95%]", "Scored", "Status"), lines)
    if len(found) > len(runs):
        click.echo("There are older runs. --limit 0 lists all.", err=True)
