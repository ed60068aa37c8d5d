"""Model calls in the store: in SQL, in summaries, and on rows that have not ended."""

import random
import socket

import pytest

from eval_protocol._results import Tally
from eval_protocol.models import CallDelta, CostMetrics, Experiment, Message, Usage
from tests.dataset_logger.builders import AWKWARD, make_row, search, sql

TOOLS = [{"type": "function", "function": {"name": "look", "description": "long " * 500}}]


def call(tokens=5, cost=0.25, **fields):
    usage = tokens and Usage(prompt_tokens=tokens - 1, completion_tokens=1, total_tokens=tokens)
    paid = {"usage": usage, "cost": cost and CostMetrics(total_cost_dollar=cost)}
    return CallDelta(**{"reply": Message(role="assistant", content=AWKWARD), **paid, **fields})


def spending(summary):
    return summary.usage_by_role, summary.total_tokens, summary.cost_dollars, summary.total_cost_dollars


def tallied(rows):
    tally = Tally()
    for row in rows:
        tally.add(row)
    return spending(tally.summary())


def test_calls_are_queried_alike_while_a_row_runs_and_after(store, db_path):
    row = make_row(None, calls=[call(model="tiny", started_at=3.0, duration_seconds=0.5, cached=True)])
    store.log(make_row())
    store.log_progress(row, 0)
    row.execution_metadata.calls.append(call(None, None, role="judge", parent=0, scoring=True))
    store.log_progress(row, len(row.messages))
    query = """SELECT position, role, model, parent, prompt_tokens, total_tokens, cost_dollars, started_at,
        duration_seconds, cached, scoring, discarded FROM calls ORDER BY position"""
    for _ in range(2):
        store.flush()
        assert sql(db_path, query) == [
            (0, "policy", "tiny", None, 4, 5, 0.25, 3.0, 0.5, 1, 0, 0),
            (1, "judge", None, 0, None, None, None, None, None, 0, 1, 0),
        ]
        store.log(row)


@pytest.mark.parametrize("seed", range(30))
def test_usage_by_role_is_the_tallys(store, db_path, seed):
    draw, rows = random.Random(seed), []
    store.log_experiment(run := Experiment(name="test_sums"))
    for index in range(draw.randint(1, 3)):
        rows.append(
            row := make_row(draw.choice([1, None]), run=run, index=index, error=draw.choice([None, None, "no"]))
        )
        execution, runs_on = row.execution_metadata, row.get_outcome() == "running"
        store.log_progress(row, 0)
        for _ in range(draw.randint(0, 4)):
            flags = {name: draw.random() < 0.2 for name in ("scoring", "discarded")}
            role = draw.choice(["policy", "policy", "judge", 'a "name"'])
            made = call(draw.choice([3, 8, None]), draw.choice([0.5, 0.25, 2, None]), role=role, **flags)
            execution.calls = [*(execution.calls or []), made]
            execution.usage, execution.cost_metrics = draw.choice([(None, None), (made.usage, made.cost)])
            store.log_progress(row, len(row.messages))
        if not runs_on:
            store.log(row)
    assert spending(store.summarize(run)) == tallied(rows) == tallied(store.read())
    sql(db_path, "UPDATE rollouts SET spending = NULL, change = change + 1000")
    assert spending(store.summarize(run)) == tallied(rows)


def test_a_running_row_keeps_its_calls_at_a_flat_cost(store, db_path):
    row = make_row(None, answer=None, calls=[])
    calls = row.execution_metadata.calls
    for turn in range(40):
        made = call(shares=turn - 1 if turn else None, reused=turn)
        made.tools = TOOLS
        calls.append(made)
        row.messages.append(made.reply.model_copy())
        store.log_progress(row, len(row.messages) - 1)
    assert store.read() == [row]
    [(count, largest)] = sql(db_path, "SELECT count(*), max(length(data)) FROM rollout_progress_calls")
    assert (count, largest < len(str(TOOLS))) == (39, True)
    for earlier in calls:
        earlier.discarded = True
    store.log_progress(row, len(row.messages))
    assert store.read() == [row]


def test_a_killed_row_has_its_calls_and_is_found(store, db_path):
    row = make_row(None, answer=None)
    store.log_progress(row, 0)
    row.execution_metadata.calls = [call()]
    row.messages.append(Message(role="assistant", content="zebra"))
    store.log_progress(row, 1)
    store.flush()
    sql(db_path, "UPDATE rollouts SET process = ?", f"{socket.gethostname()} {2**40} ")
    assert store.mark_aborted() == 1
    [read] = store.read()
    assert (read.get_outcome(), read.get_calls(), len(search(store, "zebra"))) == ("aborted", row.get_calls(), 1)
    store.delete_all_rows()
    assert sql(db_path, "SELECT * FROM rollout_progress_calls") == []
