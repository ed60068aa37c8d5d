from pathlib import Path

import click

from eval_protocol._text import printable
from eval_protocol.cli._options import db_option, json_option
from eval_protocol.cli._stored import count_of, echo_json, existing_store


@click.command("delete")
@click.argument("refs", metavar="RUN...", nargs=-1, required=True)
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@click.option("--force", is_flag=True, help="Delete a run even though it seems to be running.")
@db_option
@json_option
def command(refs: tuple[str, ...], yes: bool, force: bool, db_path: Path | None, as_json: bool) -> None:
    """Delete runs with their rows, for good.

    RUN is an id, the start of one, `latest` or `latest~N`.
    """
    store = existing_store(db_path)
    # All are found before any is deleted, since that changes what `latest` means.
    runs = {run.experiment_id: run for run in map(store.find_experiment, refs)}
    if not force and (running := [key for key, run in runs.items() if run.status == "running"]):
        raise click.ClickException(printable(f"{running[0]} is still running. End it first, or pass --force."))
    if not yes:
        for key, run in runs.items():
            click.echo(printable(f"{key}  {run.created_at.astimezone():%Y-%m-%d %H:%M}  {run.name}"), err=True)
        click.confirm(f"Delete {count_of(len(runs), 'run')}?", abort=True, err=True)
    rows = sum(map(store.delete_experiment, runs))
    if as_json:
        echo_json({"runs": list(runs), "rows": rows})
    else:
        click.echo(f"Deleted {count_of(len(runs), 'run')} with {count_of(rows, 'row')}.")
