"""Two runs, paired by question. The figures are those of `ep compare`."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from eval_protocol._results import compare_scores, note_changes
from eval_protocol._side_by_side import rewordings
from eval_protocol.dataset_logger.queries import (
    Connection,
    Reader,
    find_run,
    groups_by_row_id,
    scores_by_row_id,
    unscored_row_ids,
)
from eval_protocol.models import Experiment
from eval_protocol.server._shapes import Comparison, Pair, PairPage
from eval_protocol.stats import mean_of

Change = Literal["regressed", "improved", "unchanged", "broke", "mended"]


class Compared(NamedTuple):
    figures: Comparison
    row_ids: dict[Change, list[str]]


def compare(reader: Reader, ref_a: str, ref_b: str) -> Compared:
    a, b = find_run(reader, ref_a), find_run(reader, ref_b)
    topics = [f"run:{a.experiment_id}", f"run:{b.experiment_id}"]
    with reader.read() as db:
        return reader.remember(db, ("compare", *topics), topics, lambda: _compare(db, a, b))


def _compare(db: Connection, a: Experiment, b: Experiment) -> Compared:
    scores_a, scores_b = scores_by_row_id(db, a.experiment_id), scores_by_row_id(db, b.experiment_id)
    found = compare_scores(a.experiment_id, scores_a, b.experiment_id, scores_b)
    note_changes(found, a.fingerprint, b.fingerprint)

    def largest_first(row_ids: list[str]) -> list[str]:
        return sorted(row_ids, key=lambda row_id: -abs(mean_of(scores_b[row_id]) - mean_of(scores_a[row_id])))

    changed = {*found.improved_rows, *found.regressed_rows}
    shared = [row_id for row_id in scores_b if row_id in scores_a]
    failed_a, failed_b = (unscored_row_ids(db, run.experiment_id) for run in (a, b))
    row_ids: dict[Change, list[str]] = {
        "improved": largest_first(found.improved_rows),
        "regressed": largest_first(found.regressed_rows),
        "unchanged": [row_id for row_id in shared if row_id not in changed],
        "broke": [row_id for row_id in scores_a if row_id in failed_b and row_id not in scores_b],
        "mended": [row_id for row_id in scores_b if row_id in failed_a and row_id not in scores_a],
    }
    broke, mended = len(row_ids["broke"]), len(row_ids["mended"])
    warnings = [
        *_warnings(a, b, found.dataset_changed),
        *_left_out("B", "A", broke, found.only_in_a),
        *_left_out("A", "B", mended, found.only_in_b),
    ]
    more = {"a": a, "b": b, "broke": broke, "mended": mended, "wordings": rewordings(db, a, b, shared)}
    return Compared(Comparison(**{**dict(found), **more}, warnings=warnings), row_ids)


def _left_out(side: str, other: str, failed: int, without_score: int) -> Iterator[str]:
    for count, what in ((failed, "failed on"), (without_score - failed, "has no result for")):
        if count:
            questions = f"{count:,} question{'s' * (count != 1)}"
            yield f"{side} {what} {questions} that {other} scored, which the figures leave out."


def _warnings(a: Experiment, b: Experiment, dataset_changed: bool) -> list[str]:
    warnings = []
    if a.name != b.name:
        warnings.append(f"These are different evals, {a.name} and {b.name}, so their scores may mean different things.")
    if dataset_changed:
        warnings.append("The dataset has changed, so the same row id may not be the same question on both sides.")
    for side, run in (("A", a), ("B", b)):
        if run.kind == "training":
            warnings.append(f"{side} is a training run. Its score mixes every step's model, and is no evaluation.")
        if run.status != "finished":
            warnings.append(f"{side} {'is still running' if run.status == 'running' else 'stopped before its end'}.")
    return warnings


def page_of_pairs(reader: Reader, compared: Compared, show: Change, offset: int, limit: int) -> PairPage:
    listed = compared.row_ids[show]
    page = listed[offset : offset + limit]
    runs = compared.figures.a, compared.figures.b
    with reader.read() as db:
        sides = [groups_by_row_id(db, run.experiment_id, page) for run in runs]
    pairs = [Pair(row_id=row_id, a=a, b=b) for row_id, a, b in zip(page, *sides, strict=True)]
    return PairPage(pairs=pairs, more=offset + limit < len(listed))
