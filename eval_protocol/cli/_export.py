import gzip
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import click

from eval_protocol._text import printable
from eval_protocol.cli._options import db_option, json_option
from eval_protocol.cli._stored import count_of, echo_json, existing_store

# A program that opened such a file would find text in it.
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".parquet", ".arrow", ".feather", ".zip")


@click.command("export")
@click.argument("refs", metavar="[RUN]...", nargs=-1)
@click.option(
    "-f",
    "--format",
    "format_name",
    metavar="NAME",
    help="jsonl, csv, tokens, sft, preference (DPO, ORPO) or kto. Default: csv for a .csv file, else jsonl.",
)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="A file; .gz compresses it.")
@click.option(
    "--min-score",
    type=float,
    help="Keep only rows that reach it; for kto, the lowest desirable score. With --failing, the lowest passing one. "
    "Default for sft, kto and --failing: 1.",
)
@click.option("--failing", is_flag=True, help="Write the inputs of the failing rows, as a JSONL dataset.")
@click.option("--labelled", "--labeled", is_flag=True, help="Write the inputs of the labelled rows, likewise.")
@db_option
@json_option
def command(
    refs: tuple[str, ...],
    format_name: str | None,
    output: Path | None,
    min_score: float | None,
    failing: bool,
    labelled: bool,
    db_path: Path | None,
    as_json: bool,
) -> None:
    """Write runs as JSONL, CSV, training data or a dataset of inputs.

    RUN is an id, the start of one, `latest` (the default) or `latest~N`. Without --output, the data goes to stdout.
    """
    from eval_protocol.dataset_logger import export_inputs, export_rows, export_run

    if as_json and output is None:
        raise click.UsageError("--json reports on a file, so it needs --output. For JSON data, use --format jsonl.")
    if output and (kind := Path(output.name.lower().removesuffix(".gz")).suffix) in _NOT_WRITTEN:
        raise click.UsageError(f"ep export cannot write a {kind} file. Use {output.stem}.csv, or a .jsonl file.")
    store = existing_store(db_path)
    if output and output.exists() and output.samefile(store.db_path):
        raise click.UsageError(f"{output} is the store itself. Choose another --output.")
    runs = {run.experiment_id: run for run in map(store.find_experiment, refs or ["latest"])}
    is_csv = output is not None and output.name.lower().endswith((".csv", ".csv.gz"))
    format_name = format_name or ("csv" if is_csv else "jsonl")
    notes = Counter(f"runs exported unfinished ({run.status})" for run in runs.values() if run.status != "finished")
    lines: Iterator[str]
    if failing or labelled:
        if labelled and (failing or min_score is not None):
            raise click.UsageError("--labelled cannot be combined with --failing or --min-score.")
        if format_name != "jsonl":
            raise click.UsageError(f"A dataset of inputs is written as jsonl, not {format_name}. Use a .jsonl file.")
        lines = export_inputs(store, list(runs), "failing" if failing else "labelled", min_score=min_score, notes=notes)
    elif format_name == "jsonl" and min_score is None:
        lines = chain.from_iterable(export_run(store, run) for run in runs.values())
    else:
        rows = chain.from_iterable(map(store.iter_rows, runs))
        lines = export_rows(rows, format_name, min_score=min_score, notes=notes)
    written = _write(lines, output, header=format_name == "csv")
    if as_json:
        echo_json({"file": str(output), "format": format_name, "runs": list(runs), "records": written, "notes": notes})
    else:
        if output and written:
            click.echo(printable(f"Wrote {count_of(written, 'record')} to {output}."), err=True)
        for note, count in notes.most_common():
            click.echo(printable(f"{count:,} x {note}"), err=True)
    if not written:
        raise click.ClickException("There is nothing to export, so nothing was written.")


def _write(lines: Iterator[str], output: Path | None, *, header: bool) -> int:
    start = [next(lines)] if header else []
    if (first := next(lines, None)) is None:
        return 0
    everything = chain(start, [first], lines)
    if output is None:
        return _copy(everything, sys.stdout.buffer) - len(start)
    try:
        with _replacing(output) as file:
            if output.suffix != ".gz":
                return _copy(everything, file) - len(start)
            with gzip.GzipFile(output.name, "wb", fileobj=file) as compressed:
                return _copy(everything, compressed) - len(start)
    except OSError as error:
        raise click.ClickException(f"{output} cannot be written: {error.strerror}.") from error


def _copy(lines: Iterable[str], file: BinaryIO | gzip.GzipFile) -> int:
    count = 0
    for line in lines:
        file.write(line.encode())
        count += 1
    file.flush()
    return count


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """The file appears whole or not at all, so half an export never passes for a small one."""
    if path.exists() and not path.is_file():  # A pipe or a device.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
