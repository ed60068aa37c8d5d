"""An experiment's figures from its rows' summary columns, for experiments that no runner summed up."""

import json
from collections import Counter, defaultdict

from eval_protocol.dataset_logger._process import DEATH, is_dead
from eval_protocol.dataset_logger._sql import Connection
from eval_protocol.dataset_logger._stored_rows import readable_rows
from eval_protocol.models import MetricSummary, Spent, Summary, add_spending, note_spending, spending_of

_Scores = dict[object, list[float]]

_MOST_CAUSES = 20
_CHANGED_SINCE = """SELECT (SELECT change > ?1 FROM experiments WHERE experiment_id = ?2) IS NOT 0
    OR EXISTS (SELECT 1 FROM rollouts INDEXED BY rollouts_by_change WHERE change > ?1 AND experiment_id = ?2)"""
# As `Spent.plus`: one unknown number of calls, or cost, makes its total unknown.
_SPENDING = """SELECT role, iif(count(calls) = count(*), sum(n * calls), NULL), total(n * tokens) / (count(tokens) > 0),
        iif(count(cost) = count(*), total(n * cost), NULL)
    FROM (SELECT n, s.key AS role, json_extract(s.value, '$[0]') AS calls, json_extract(s.value, '$[1]') AS tokens,
            json_extract(s.value, '$[2]') AS cost
        FROM (SELECT spending, count(*) AS n FROM rollouts WHERE experiment_id = ? GROUP BY 1), json_each(spending) s)
    GROUP BY role"""


class Figures:
    """Summing up reads every row's columns, so the result is kept until the experiment or one of its rows changes."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[int, Summary, Counter[str]]] = {}

    def of(self, db: Connection, key: str, num_runs: int) -> tuple[Summary, Counter[str]]:
        """The summary, and the number of rows with each outcome."""
        known = self._known.get(key)
        # A running row's process can die without any change to the store.
        if known is None or known[2]["running"] or db.value(_CHANGED_SINCE, known[0], key):
            summary, outcomes = _summarize(db, key, num_runs)
        else:
            _, summary, outcomes = known
        self._known[key] = db.value("SELECT last_change FROM counter"), summary, outcomes
        return summary.model_copy(deep=True), outcomes


def _summarize(db: Connection, key: str, num_runs: int) -> tuple[Summary, Counter[str]]:
    from eval_protocol import stats

    outcomes: Counter[str] = Counter()
    causes: Counter[str] = Counter()
    # Nearly all rows are scored, and grouping them too would sort the whole run.
    totals = f"""SELECT total(outcome = 'scored'), total(truncated), total({_is_outdated(db)})
        FROM rollouts WHERE experiment_id = ?"""
    scored, truncated, outdated = map(int, db.execute(totals, (key,)).fetchall()[0])
    outcomes += Counter(scored=scored)
    groups = """SELECT outcome, cause, process, count(*) FROM rollouts
        WHERE experiment_id = ? AND outcome != 'scored' GROUP BY 1, 2, 3"""
    for outcome, cause, process, count in db.execute(groups, (key,)):
        outcome, cause = ("aborted", DEATH) if is_dead(process) else (outcome, cause)
        outcomes[outcome] += count
        if cause is not None:
            causes[cause] += count
    scores, metrics = _scores_by_question(db, key)
    summary = Summary(
        questions=len(scores),
        scored=outcomes["scored"],
        errors=outcomes["error"],
        invalid=outcomes["invalid"],
        aborted=outcomes["aborted"],
        truncated=truncated,
        causes=dict(causes.most_common(_MOST_CAUSES)),
    )
    spending = _recorded_spending(db, key) if db.has_spending else {}
    if outdated:
        _add_outdated_spending(db, key, spending)
    note_spending(summary, spending)
    if scores:
        estimate = stats.estimate(scores.values())
        summary.score, summary.standard_error = estimate.mean, estimate.standard_error
        summary.ci_low, summary.ci_high = estimate.ci_low, estimate.ci_high
    if scores and num_runs > 1:
        summary.pass_at_k = stats.pass_at_k(list(scores.values()), num_runs)
        summary.pass_all_k = stats.pass_all_k(list(scores.values()), num_runs)
    for name, by_question in metrics.items():
        estimate = stats.estimate(by_question.values())
        summary.metrics[name] = MetricSummary(mean=estimate.mean, ci_low=estimate.ci_low, ci_high=estimate.ci_high)
    return summary, outcomes


def _is_outdated(db: Connection) -> str:
    return "spending IS NULL" if db.has_spending else "1"


def _recorded_spending(db: Connection, key: str) -> dict[str, Spent]:
    found = db.execute(_SPENDING, (key,))
    return {role: Spent(calls, None if tokens is None else int(tokens), cost) for role, calls, tokens, cost in found}


def _add_outdated_spending(db: Connection, key: str, total: dict[str, Spent]) -> None:
    """What a writer of version 1 has stored, and nobody has brought up to date, is added up the slow way."""
    query = f"SELECT id FROM rollouts WHERE experiment_id = ? AND {_is_outdated(db)}"
    for _, _, row in readable_rows(db, [number for (number,) in db.execute(query, (key,))]):
        add_spending(total, spending_of(row))


def _scores_by_question(db: Connection, key: str) -> tuple[_Scores, dict[str, _Scores]]:
    scores: _Scores = defaultdict(list)
    metrics: dict[str, _Scores] = defaultdict(lambda: defaultdict(list))
    query = "SELECT coalesce(row_id, id), score, metrics FROM rollouts WHERE experiment_id = ? AND outcome = 'scored'"
    for question, score, named in db.execute(query, (key,)):
        scores[question].append(score)
        for name, value in json.loads(named).items() if named else ():
            metrics[name][question].append(value)
    return scores, metrics
