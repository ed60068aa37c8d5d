"""Runs, and the shape of one run's results."""

import math
from collections import Counter
from collections.abc import Callable

from eval_protocol._words import VARIES, common_wording
from eval_protocol.dataset_logger._snapshot import PREVIEW_CHARS
from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger.queries._reader import Reader
from eval_protocol.dataset_logger.queries._shapes import Bin, Breakdown, Cause, EvalName, Progress, RunPage
from eval_protocol.models import Experiment

_MOST_EXACT_BINS = 12
_ABOUT_BINS = 10
_MOST_CAUSES = 50
_MOST_WORDINGS = 1_000
_SEARCHED = """lower(printf('%s %s %s %s %s %s %s', name, model, experiment_id, kind, status,
    CASE json_extract(data, '$.passed') WHEN 1 THEN 'passed' WHEN 0 THEN 'failed' END,
    json_extract(data, '$.case_id', '$.fingerprint.variant', '$.fingerprint._dataset')))"""
_UNFINISHED = """(SELECT max(outcome) FROM rollouts r WHERE r.experiment_id = e.experiment_id
    AND outcome != 'scored' AND outcome IN ('running', 'aborted'))"""


def _records(db: Connection, clause: str, *values: object) -> list[Experiment]:
    """Runs as they are recorded. Unlike the store's own list, this never waits to sum up a large run's rows."""
    query = f"SELECT data, coalesce(CASE WHEN implicit THEN {_UNFINISHED} END, status) FROM experiments e {clause}"
    records = db.execute(query, values).fetchall()
    return [Experiment.from_json(data).model_copy(update={"status": status}) for data, status in records]


def page_of_runs(db: Connection, name: str | None, text: str, offset: int, limit: int) -> RunPage:
    words = text.lower().split()
    where = " AND ".join(["name = coalesce(?, name)", *[f"instr({_SEARCHED}, ?)"] * len(words)])
    clause = f"WHERE {where} ORDER BY created_at DESC, rowid DESC LIMIT ? OFFSET ?"
    runs = _records(db, clause, name, *words, limit + 1, offset)
    return RunPage(runs=runs[:limit], more=len(runs) > limit)


def find_run(reader: Reader, ref: str) -> Experiment:
    with reader.read() as db:
        exact = _records(db, "WHERE experiment_id = ?", ref)
    return exact[0] if exact else reader.store.find_experiment(ref)


def validation_of(db: Connection, run: Experiment) -> list[Experiment]:
    clause = "WHERE name = ? AND kind = 'training' AND json_extract(data, '$.fingerprint._validates') = ?"
    return _records(db, clause, run.name, run.experiment_id)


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
    examples: dict[str, list[str]] = {}
    for cause, count in db.execute(query, (run,)):
        counts[kind := cause_kind(cause)] += count
        if len(examples.setdefault(kind, [])) < _MOST_WORDINGS:
            examples[kind].append(cause)
    causes = [_cause(examples[kind], count) for kind, count in counts.most_common(_MOST_CAUSES)]
    return Breakdown(bins=_histogram(db, run), causes=causes, unlisted_causes=len(counts) - len(causes))


def _cause(examples: list[str], count: int) -> Cause:
    is_cut = len(examples[0]) >= PREVIEW_CHARS
    return Cause(cause=examples[0], wording=common_wording(examples) + VARIES * is_cut, count=count)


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
