"""`ep report`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from eval_protocol.cli._options import db_option, json_option
from eval_protocol.cli._stored import echo_json, existing_store, patient_connection
from eval_protocol.exceptions import ConfigurationError, NotFoundError

if TYPE_CHECKING:
    from eval_protocol.dataset_logger import SqliteEvaluationRowStore
    from eval_protocol.models import Experiment

_RUNS_LOOKED_AT = 200


@click.command("report", short_help="Which to choose? Runs side by side, here or as an HTML file.")
@click.argument("refs", metavar="[RUN]...", nargs=-1)
@click.option("--by", metavar="FIELD", help="Also split the figures by this field of the dataset.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write one HTML file too.")
@click.option("--max-mb", type=click.FloatRange(0, 500), default=20, show_default=True, help="The file's largest size.")
@click.option("--eval", "name", metavar="NAME", help="With no RUN: this eval, and not the one that ran last.")
@db_option
@json_option
def command(
    refs: tuple[str, ...],
    by: str | None,
    output: Path | None,
    max_mb: float,
    name: str | None,
    db_path: Path | None,
    as_json: bool,
) -> None:
    """Score, cost and latency of several runs, on the questions that all of them scored.

    Each RUN is an id, a prefix of one, `latest` or `latest~1`. With none, they are the cases of the eval that ran last.
    """
    from eval_protocol._secrets import scrub
    from eval_protocol._side_by_side import standings, standings_lines
    from eval_protocol.server import make_report

    if refs and name:
        raise click.UsageError("Give runs or --eval, not both.")
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{output} does not end in .html.", param_hint="-o")
    store = existing_store(db_path)
    runs = [store.find_experiment(ref) for ref in refs] or _latest_cases(store, name)
    with patient_connection(store) as db:
        figures = standings(db, runs, by)
        report = make_report(db, runs, figures, max_mb) if output else None
    if as_json:
        echo_json(figures)
    else:
        click.echo(scrub("\n".join(standings_lines(figures))))
    if output and report:
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            output.write_bytes(report.html)
        except OSError as error:
            raise ConfigurationError(f"Cannot write {output}: {error.strerror}. Choose another with -o.") from error
        click.echo(" ".join([f"Wrote {output}, {len(report.html) / 1e6:.1f} MB.", *report.notes]), err=True)


def _latest_cases(store: "SqliteEvaluationRowStore", name: str | None) -> "list[Experiment]":
    evals = [run for run in store.list_experiments(name, _RUNS_LOOKED_AT) if run.kind == "eval"]
    if not evals:
        raise NotFoundError(f"There is no run{f' of {name!r}' if name else ''} in {store.db_path}. See `ep runs`.")
    last = evals[0]
    together = [run for run in evals if (run.name, run.invocation_id) == (last.name, last.invocation_id)]
    return together[::-1] if last.invocation_id else [last]
