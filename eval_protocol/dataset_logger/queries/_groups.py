"""Rollouts in groups: the repeats of a question, and the siblings of a training step."""

import functools
import json
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from eval_protocol import stats
from eval_protocol.dataset_logger._sql import AMONG, Connection
from eval_protocol.dataset_logger.queries._fields import COLUMNS
from eval_protocol.dataset_logger.queries._reader import Reader
from eval_protocol.dataset_logger.queries._rows import split_sort, summaries
from eval_protocol.dataset_logger.queries._shapes import Group, GroupPage, Step
from eval_protocol.exceptions import InvalidArgumentError
from eval_protocol.stats import deviation, mean_of

_AVERAGED = ("score", "turns", "total_tokens", "duration")
_REPLACED = """SELECT json_extract(d.data, '$.execution_metadata.training.replaced')
    FROM rollouts r CROSS JOIN rollout_data d ON d.id = r.id WHERE rollout_id = ?"""


@functools.lru_cache(maxsize=4096)
def parse_scores(json_array: str) -> tuple[float, ...]:
    """Most questions have the same few scores, so a million of them share a handful of tuples."""
    return tuple(float(score) for score in json.loads(json_array) if score is not None)


def _is_flat(scores: Sequence[float]) -> bool:
    return len(scores) < 2 or deviation(scores) == 0


def _group(db: Connection, keys: Iterable[int]) -> Group:
    rows = summaries(db, keys)
    scores = [row.score for row in rows if row.score is not None]
    ended = all(row.outcome != "running" for row in rows)
    return Group(mean=mean_of(scores) if scores else None, flat=ended and _is_flat(scores), rows=rows)


def _groups_of(db: Connection, key: str, labels: Sequence[Any], where: str, *values: Any) -> list[Group]:
    """A group for each label, of the rows whose SQL expression `key` has that value."""
    query = f"SELECT {key}, id, run_index FROM rollouts r WHERE {where} AND {key} IN (SELECT value FROM json_each(?))"
    members: dict[Any, list[int]] = {label: [] for label in labels}
    for label, member, _ in sorted(db.execute(query, (*values, json.dumps(labels))), key=lambda r: (r[2], r[1])):
        members[label].append(member)
    return [_group(db, members[label]) for label in labels]


def groups_by_row_id(db: Connection, run: str, row_ids: Sequence[str]) -> list[Group]:
    return _groups_of(db, "row_id", row_ids, "experiment_id = ?", run)


def scores_by_row_id(db: Connection, run: str) -> dict[str, Sequence[float]]:
    """Grouped here, since SQLite would sort the ids as text, and then sort again."""
    query = """SELECT row_id, score FROM rollouts
        WHERE experiment_id = ? AND score NOT NULL AND row_id NOT NULL ORDER BY id"""
    firsts: dict[str, Sequence[float]] = {}
    repeated: dict[str, list[float]] = {}
    for row_id, score in db.execute(query, (run,)):
        if row_id in firsts:
            repeated.setdefault(row_id, [*firsts[row_id]]).append(score)
        else:
            firsts[row_id] = (score,)  # A list for every question would keep the garbage collector busy.
    return firsts | repeated


def unscored_row_ids(db: Connection, run: str) -> set[str]:
    """The questions with a rollout that ended without a score."""
    query = """SELECT row_id FROM rollouts
        WHERE experiment_id = ? AND score IS NULL AND outcome != 'running' AND row_id NOT NULL"""
    return {row_id for (row_id,) in db.execute(query, (run,))}


def first_keys(db: Connection, run: str, row_ids: Sequence[str]) -> dict[str, int]:
    """One scored rollout for each of these questions."""
    query = (
        f"SELECT row_id, min(id) FROM rollouts WHERE experiment_id = ? AND score NOT NULL AND row_id {AMONG} GROUP BY 1"
    )
    return dict(db.execute(query, (run, json.dumps(row_ids))))


def worst_first(db: Connection, run: str) -> list[tuple[str, float | None]]:
    """Each rollout's id and score: the unscored, then from the lowest score up."""
    query = "SELECT rollout_id, score FROM rollouts WHERE experiment_id = ? ORDER BY score, row_index, run_index"
    return db.execute(query, (run,)).fetchall()


def _question_key(db: Connection, run: str) -> str:
    """Imported rows may have no place in a dataset, and are then grouped by their id."""
    unplaced = db.value("SELECT 1 FROM rollouts WHERE experiment_id = ? AND row_index = -1 LIMIT 1", run)
    return "coalesce(row_id, id)" if unplaced else "row_index"


def count_questions(db: Connection, run: str) -> int:
    key = _question_key(db, run)
    return int(db.value(f"SELECT count(*) FROM (SELECT DISTINCT {key} FROM rollouts WHERE experiment_id = ?)", run))


def page_of_questions(reader: Reader, run: str, sort: str, offset: int, limit: int) -> GroupPage:
    field, way = split_sort(sort)
    if field != "index" and field not in _AVERAGED:
        raise InvalidArgumentError(f"Questions are sorted by index, {', '.join(_AVERAGED)}; not by {sort!r}.")
    with reader.read() as db:
        key = _question_key(db, run)
        place = key if key == "row_index" else "min(id)"
        order = f"{place} {way}" if field == "index" else f"avg({COLUMNS[field]}) {way} NULLS LAST, {place}"
        query = f"SELECT {key} FROM rollouts r WHERE experiment_id = ? GROUP BY 1 ORDER BY {order} LIMIT ? OFFSET ?"

        def labels(count: int = -1, skip: int = 0) -> list[Any]:
            return [label for (label,) in db.execute(query, (run, count, skip))]

        if field == "index" or offset == 0:
            page = labels(limit + 1, offset)
        else:
            page = reader.remember(db, ("questions", run, sort), [f"run:{run}"], labels)[offset : offset + limit + 1]
        return GroupPage(groups=_groups_of(db, key, page[:limit], "experiment_id = ?", run), more=len(page) > limit)


def training_steps(db: Connection, run: str) -> list[Step]:
    query = """SELECT step, json_group_array(score), count(*), total(outcome = 'running'), total(truncated)
        FROM rollouts WHERE experiment_id = ? AND step IS NOT NULL GROUP BY step, group_id ORDER BY step"""
    return [_step(step, list(groups)) for step, groups in groupby(db.execute(query, (run,)), lambda group: group[0])]


def _step(step: int, groups: list[Any]) -> Step:
    _, arrays, sizes, running, truncated = zip(*groups, strict=True)
    scores = [parse_scores(array) for array in arrays]
    found = stats.estimate(scores) if any(scores) else None
    return Step(
        step=step,
        mean=found.mean if found else None,
        ci_low=found.ci_low if found else None,
        ci_high=found.ci_high if found else None,
        groups=len(groups),
        flat_groups=sum(not busy and _is_flat(group) for group, busy in zip(scores, running, strict=True)),
        rollouts=sum(sizes),
        unscored=sum(sizes) - sum(running) - sum(map(len, scores)),
        truncated=sum(truncated),
    )


def page_of_step(db: Connection, run: str, step: int, offset: int, limit: int) -> GroupPage:
    where = "experiment_id = ? AND step = ?"
    query = f"SELECT group_id FROM rollouts WHERE {where} GROUP BY 1 ORDER BY min(id) LIMIT ? OFFSET ?"
    page = [group for (group,) in db.execute(query, (run, step, limit + 1, offset))]
    groups = _groups_of(db, "group_id", page[:limit], where, run, step)
    for group in groups:
        group.replaced = group.flat and bool(db.value(_REPLACED, group.rows[0].rollout_id))
    return GroupPage(groups=groups, more=len(page) > limit)
