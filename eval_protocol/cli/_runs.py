from pathlib import Path

import click

from eval_protocol.cli import _stored
from eval_protocol.cli._options import db_option, json_option


@click.command("runs")
@click.argument("name", required=False)
@click.option("-n", "--limit", type=click.IntRange(0), default=20, show_default=True, help="How many; 0 lists all.")
@db_option
@json_option
def command(name: str | None, limit: int, db_path: Path | None, as_json: bool) -> None:
    """List stored runs, newest first.

    With NAME, only the runs of that eval.
    """
    store = _stored.existing_store(db_path)
    found = store.list_experiments(name, limit + 1 if limit else None)
    runs = [_stored.with_summary(store, run) for run in found[: limit or None]]
    if as_json:
        _stored.echo_json([run for run, _ in runs])
    elif not runs:
        click.echo(_stored.printable(f"No runs{f' of {name}' if name else ''} in {store.db_path}."))
    else:
        lines = [
            (
                _stored.printable(run.experiment_id),
                f"{run.created_at.astimezone():%Y-%m-%d %H:%M}",
                _stored.one_line(run.name, 40),
                _stored.one_line(run.model or "-", 40),
                _stored.score_text(summary),
                _stored.scored_text(run, summary),
                _stored.verdict_text(run),
            )
            for run, summary in runs
        ]
        _stored.echo_table(("Run", "Started", "Eval", "Model", "Score [95%]", "Scored", "Status"), lines)
    if len(found) > len(runs):
        click.echo("There are older runs. --limit 0 lists all.", err=True)
