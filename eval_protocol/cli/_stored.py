"""What the commands that read the store share."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from eval_protocol.exceptions import NotFoundError

if TYPE_CHECKING:
    from eval_protocol.dataset_logger import SqliteEvaluationRowStore
    from eval_protocol.dataset_logger.queries import Connection
    from eval_protocol.models import Experiment, Summary


def existing_store(db_path: Path | None) -> "SqliteEvaluationRowStore":
    """A mistyped path is an error, not a new empty store."""
    from eval_protocol.dataset_logger import default_db_path, logger_for

    path = (db_path or default_db_path()).expanduser()
    if not path.exists():
        raise NotFoundError(f"There is no store at {path}. Run an eval with pytest first, or give its store with --db.")
    return logger_for(path).store


@contextmanager
def patient_connection(store: "SqliteEvaluationRowStore") -> "Iterator[Connection]":
    """For the viewer's queries, without its limit on their time."""
    from eval_protocol._results import cause_kind
    from eval_protocol.dataset_logger.queries import Reader

    with closing(Reader(Path(store.db_path), cause_kind, patient=True)) as reader, reader.read() as db:
        yield db


def with_summary(store: "SqliteEvaluationRowStore", run: "Experiment") -> "tuple[Experiment, Summary]":
    """A run that has not ended gets the figures of its rows so far."""
    summary = run.summary or store.summarize(run)
    return run.model_copy(update={"summary": summary}), summary


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def number_text(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def scored_text(run: "Experiment", summary: "Summary") -> str:
    ended = summary.scored + summary.errors + summary.invalid + summary.aborted
    return f"{summary.scored}/{max(run.total or 0, ended)}"


def verdict_text(run: "Experiment") -> str:
    return run.status if run.status != "finished" or run.passed is None else "passed" if run.passed else "failed"


def echo_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """One line for each row, never wrapped, so that ids can be copied and lines can be filtered."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for cells in (header, *rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        click.secho(line.rstrip(), bold=cells is header)


def echo_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=lambda model: json.loads(model.to_json())))
