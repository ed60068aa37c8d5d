from pathlib import Path

import click

from eval_protocol._text import printable
from eval_protocol.cli._options import db_option, json_option
from eval_protocol.cli._stored import count_of, echo_json

_NAMED_RUNS = 5


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@db_option
@json_option
def command(files: tuple[Path, ...], db_path: Path | None, as_json: bool) -> None:
    """Add runs from an export or another database.

    Each file is the output of `ep export` in JSONL, another store, or the logs.db of eval-protocol 0.3.
    """
    from eval_protocol.dataset_logger import import_file, logger_for

    store = logger_for(db_path).store
    reports = []
    for file in files:
        done = import_file(store, file)
        runs = done.experiment_ids
        reports.append(
            {"file": str(file), "added": done.added, "kept": done.kept, "unreadable": done.unreadable, "runs": runs}
        )
        if not as_json:
            where = f" to {', '.join(runs) if len(runs) <= _NAMED_RUNS else count_of(len(runs), 'run')}" if runs else ""
            kept = f"; {done.kept:,} already stored" if done.kept else ""
            click.echo(printable(f"{file}: added {count_of(done.added, 'row')}{where}{kept}."))
        if done.unreadable:
            left = f"{file}: left out {count_of(len(done.unreadable), 'unreadable row')}, first {done.unreadable[0]}."
            click.echo(printable(left), err=True)
    if as_json:
        echo_json(reports)
