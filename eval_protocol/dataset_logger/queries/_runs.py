"""Runs, and the shape of one run's results."""

import math
from collections import Counter
from collections.abc import Callable

from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger.queries._reader import Reader
from eval_protocol.dataset_logger.queries._shapes import Bin, Breakdown, Cause, EvalName, Progress, RunPage
from eval_protocol.models import Experiment

_MOST_EXACT_BINS = 12
_ABOUT_BINS = 10
_MOST_CAUSES = 50
_UNFINISHED = """(SELECT max(outcome) FROM rollouts r WHERE r.experiment_id = e.experiment_id
    AND outcome != 'scored' AND outcome IN ('running', 'aborted'))"""


def _records(db: Connection, clause: str, *values: object) -> list[Experiment]:
    """Runs as they are recorded. Unlike the store's own list, this never waits to sum up a large run's rows."""
    query = f"SELECT data, coalesce(CASE WHEN implicit THEN {_UNFINISHED} END, status) FROM experiments e {clause}"
    records = db.execute(query, values).fetchall()
    return [Experiment.from_json(data).model_copy(update={"status": status}) for data, status in records]


def page_of_runs(db: Connection, name: str | None, text: str, offset: int, limit: int) -> RunPage:
    words = text.lower().split()
    searched = "lower(printf('%s %s %s %s %s', name, model, experiment_id, kind, status))"
    where = " AND ".join(["name = coalesce(?, name)", *[f"instr({searched}, ?)"] * len(words)])
    clause = f"WHERE {where} ORDER BY created_at DESC, rowid DESC LIMIT ? OFFSET ?"
    runs = _records(db, clause, name, *words, limit + 1, offset)
    return RunPage(runs=runs[:limit], more=len(runs) > limit)


def find_run(reader: Reader, ref: str) -> Experiment:
    with reader.read() as db:
        exact = _records(db, "WHERE experiment_id = ?", ref)
    return exact[0] if exact else reader.store.find_experiment(ref)


def eval_names(db: Connection) -> list[EvalName]:
    query = "SELECT name, count(*) FROM experiments GROUP BY name ORDER BY max(created_at) DESC"
    return [EvalName(name=name, runs=runs) for name, runs in db.execute(query)]


def progress(reader: Reader, run: Experiment) -> Progress:
    if run.status == "finished" and run.summary:
        return Progress(summary=run.summary, running=0)
    summary = reader.store.summarize(run)
    with reader.read() as db:
        query = "SELECT count(*) FROM rollouts WHERE experiment_id = ? AND outcome != 'scored' AND outcome = 'running'"
        return Progress(summary=summary, running=db.value(query, run.experiment_id))


def breakdown(db: Connection, run: str, cause_kind: Callable[[str], str]) -> Breakdown:
    query = """SELECT cause, count(*) FROM rollouts
        WHERE experiment_id = ? AND outcome != 'scored' AND cause IS NOT NULL GROUP BY outcome, cause"""
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for cause, count in db.execute(query, (run,)):
        counts[examples.setdefault(cause_kind(cause), cause)] += count
    causes = [Cause(cause=cause, count=count) for cause, count in counts.most_common(_MOST_CAUSES)]
    return Breakdown(bins=_histogram(db, run), causes=causes)


def _histogram(db: Connection, run: str) -> list[Bin]:
    """A bar for each score when there are few, and otherwise for each of some round ranges."""
    scores = "FROM rollouts WHERE experiment_id = ? AND score"
    distinct: list[float] = []
    while len(distinct) <= _MOST_EXACT_BINS:
        following = db.value(f"SELECT min(score) {scores} > ?", run, distinct[-1] if distinct else -math.inf)
        if following is None:
            # When every row failed, or every row passed, the empty bar beside them says so.
            ranges = [(score, score) for score in ([0.0, 1.0] if distinct in ([0], [1]) else distinct)]
            break
        distinct.append(following)
    else:
        ranges = round_ranges(distinct[0], db.value(f"SELECT max(score) {scores} NOT NULL", run))
    counts = (db.value(f"SELECT count(*) {scores} BETWEEN ? AND ?", run, *limits) for limits in ranges)
    return [Bin(low=low, high=high, count=count) for (low, high), count in zip(ranges, counts, strict=True)]


def round_ranges(lowest: float, highest: float) -> list[tuple[float, float]]:
    """Ranges that hold every number from `lowest` to `highest` exactly once, each with both of its ends."""
    rough = highest / _ABOUT_BINS - lowest / _ABOUT_BINS
    if rough <= 1e-9 * max(abs(lowest), abs(highest), 1e-290):
        return [(lowest, highest)]
    unit = 10.0 ** math.floor(math.log10(rough))
    width = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.99)
    edges = [float(f"{i * width:.12g}") for i in range(math.floor(lowest / width), math.ceil(highest / width) + 1)]
    inner = [edge for edge in edges[1:-1] if lowest < edge <= highest]
    first, last = (edge if math.isfinite(edge) else 0.0 for edge in (edges[0], edges[-1]))
    lows, highs = [min(first, lowest), *inner], [*(math.nextafter(e, -math.inf) for e in inner), max(last, highest)]
    return list(zip(lows, highs, strict=True))
