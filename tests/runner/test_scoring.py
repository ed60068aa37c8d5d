"""How the function is called: threads, signals, time limits and the three modes."""

import asyncio
import signal
import sys
import threading
import time

import pytest

from eval_protocol import EvaluateResult, EvaluationRow, run_evaluation, scorers
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.rollouts import RolloutProcessor
from eval_protocol.runner import run_evaluation_async
from tests.support.evals import is_right, make_eval, question, quick_retries, run_one, stored_rows, sums
from tests.support.model_server import add_numbers, failure


def guarded_by_alarm(row):
    try:
        previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(5)
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)
    except ValueError:  # What such scorers do off the main thread.
        return 0.0
    return 1.0


async def async_guarded_by_alarm(row):
    await asyncio.sleep(0)
    return guarded_by_alarm(row)


@pytest.mark.parametrize("scorer", [guarded_by_alarm, async_guarded_by_alarm])
@pytest.mark.parametrize("timeout", [None, 30])
def test_a_scorer_may_use_sigalrm(scorer, timeout):
    assert run_one(scorer, sums(3), scorer_timeout=timeout).summary.score == 1


async def test_in_a_notebook_both_ways_of_running_keep_the_main_thread():
    evaluation = make_eval(guarded_by_alarm, sums(2))
    assert run_evaluation(evaluation)[0].summary.score == 1
    assert (await run_evaluation_async(evaluation))[0].summary.score == 1


def test_a_slow_scorer_does_not_stall_requests(model_server):
    all_asked = threading.Event()

    def script(request):
        if len(model_server.requests) == 10:
            all_asked.set()
        return "x"

    model_server.script = script
    assert run_one(lambda row: all_asked.wait(20), sums(10), model_server, max_concurrent_rollouts=1).summary.score == 1


def test_concurrency_limits_span_all_runs(model_server):
    active, peaks = {"rollouts": 0, "scorers": 0}, {}

    async def occupy(kind):
        active[kind] += 1
        peaks[kind] = max(peaks.get(kind, 0), active[kind])
        await asyncio.sleep(0.05)
        active[kind] -= 1
        return "1"

    async def scorer(row):
        return float(await occupy("scorers"))

    model_server.script = lambda request: occupy("rollouts")
    run_one(scorer, sums(4), model_server, num_runs=3, max_concurrent_rollouts=5, max_concurrent_evaluations=2)
    assert peaks == {"rollouts": 5, "scorers": 2}


def test_a_slow_row_does_not_hold_up_the_others(model_server):
    async def script(request):
        while add_numbers(request) == "1" and len(model_server.requests) < 40:
            await asyncio.sleep(0.01)
        return add_numbers(request)

    model_server.script = script
    arguments = {"max_concurrent_rollouts": 2, "max_concurrent_evaluations": 1}
    result = run_one(is_right, sums(40), model_server, completion_params=[model_server.params(timeout=20)], **arguments)
    assert (result.summary.score, len(model_server.requests)) == (1, 40)
    assert [row.input_metadata.row_id for row in result.rows()] == [f"q{n}" for n in range(40)]


def sleeps():
    signal.alarm(0)
    time.sleep(600)


def spins():
    while True:
        pass


def makes_up_a_score():
    try:
        time.sleep(600)
    except BaseException:  # noqa: BLE001
        return 0.0


def swallows_everything():
    while True:
        try:  # noqa: SIM105
            time.sleep(600)
        except BaseException:  # noqa: BLE001
            pass


@pytest.mark.parametrize("hang", [sleeps, spins, makes_up_a_score, swallows_everything, lambda: asyncio.sleep(600)])
def test_a_scorer_that_never_returns_costs_one_row(hang):
    result = run_one(lambda row: hang() if row.ground_truth == "2" else 1.0, sums(4), scorer_timeout=0.3)
    assert [row.get_score() for row in stored_rows(result)] == [1, None, 1, 1]
    assert "scorer_timeout" in next(iter(result.summary.causes))


def test_time_that_another_call_blocks_is_not_charged():
    async def scorer(row):
        await asyncio.sleep(0.01)
        if row.ground_truth == "1":
            sleeps()
        for _ in range(3):
            await asyncio.sleep(0.02)
        return 1.0

    assert [row.get_score() for row in run_one(scorer, sums(3), scorer_timeout=0.5).rows()] == [None, 1, 1]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_judges_wait_to_be_asked_again_is_not_charged(model_server, is_async):
    async def judged(row):
        verdict = await scorers.judge(
            row, "Right.", model_server.params(), exception_handler_config=quick_retries(base_delay=0.7)
        )
        await asyncio.sleep(60 * (row.input_metadata.row_id == "slow"))
        return verdict

    model_server.script = lambda request: "VERDICT: PASS" if len(model_server.requests) > 1 else failure(503)
    rows = [question("1+1?", row_id=name, answer="2") for name in ("waits", "slow")]
    scorer = judged if is_async else lambda row: asyncio.run(judged(row))

    result = run_one(scorer, rows, scorer_timeout=0.6, max_concurrent_evaluations=1)

    assert [row.get_score() for row in result.rows()] == [1, None]


def test_the_time_limit_holds_off_the_main_thread():
    results = []
    thread = threading.Thread(
        target=lambda: results.append(run_one(lambda row: spins(), sums(1), scorer_timeout=0.1)), daemon=True
    )
    thread.start()
    thread.join(30)
    assert results[0].summary.errors == 1


@pytest.mark.parametrize(("fail", "name"), [(lambda: 1 / 0, "ZeroDivisionError"), (sys.exit, "SystemExit")])
def test_an_exception_names_the_users_line(fail, name):
    result = run_one(lambda row: fail() if row.ground_truth == "1" else 1.0, sums(2))
    (cause,) = result.summary.causes
    assert f"{name} at test_scoring.py:" in cause
    assert (result.summary.score, result.passed) == (1, False)


def test_a_row_without_a_result_fails():
    result = run_one(lambda row: row, sums(1))
    assert "did not set row.evaluation_result" in next(iter(result.summary.causes))


def test_a_row_built_anew_takes_the_old_ones_place():
    result = run_one(lambda row: EvaluationRow(evaluation_result=EvaluateResult(score=0.5)), sums(2))
    assert [(row.input_metadata.row_id, row.get_score()) for row in stored_rows(result)] == [("q0", 0.5), ("q1", 0.5)]


def test_a_fixture_must_be_supplied_outside_pytest(model_server):
    evaluation = make_eval(lambda row, weight: weight, sums(1), model_server)
    with pytest.raises(ConfigurationError, match="fixture 'weight'"):
        run_evaluation(evaluation)
    assert model_server.requests == []
    assert run_evaluation(evaluation, fixtures={"weight": 0.25})[0].summary.score == 0.25


def test_all_mode_gets_each_runs_finished_rows(model_server):
    model_server.script = lambda request: failure(500) if add_numbers(request) == "2" else add_numbers(request)
    calls = []

    def scorer(rows):
        calls.append([row.input_metadata.row_id for row in rows])
        return [is_right(row) for row in rows]

    summary = run_one(scorer, sums(3), model_server, mode="all", num_runs=2).summary
    assert calls == [["q0", "q2"]] * 2
    assert (summary.scored, summary.errors) == (4, 2)


def test_returned_rows_are_matched_by_id():
    def scorer(rows):
        for row in rows:
            row.evaluation_result = EvaluateResult(score=int(row.ground_truth))
        return rows[:0:-1]

    result = run_one(scorer, sums(3), mode="all", passed_threshold=0)
    assert [row.get_score() for row in result.rows()] == [None, 2, 3]
    assert not result.passed


@pytest.mark.parametrize("scorer", [lambda rows: [], lambda rows: [1.0], lambda rows: rows.reverse() or [1.0, 0.0]])
def test_scores_that_cannot_be_matched_are_errors(scorer):
    assert run_one(scorer, sums(2), mode="all").summary.errors == 2


def run_groups(server, **arguments):
    calls = []

    def scorer(rows):
        calls.append([row.input_metadata.completion_params["model"] for row in rows])
        return [is_right(row) for row in rows]

    params = [server.params("good"), server.params("bad")]
    return calls, run_evaluation(
        make_eval(scorer, sums(3), server, completion_params=params, mode="groupwise", **arguments)
    )


def test_groupwise_runs_each_model_once_and_gates_each(model_server):
    model_server.script = lambda request: add_numbers(request) if request["model"] == "good" else "0"
    calls, (good, bad) = run_groups(model_server, num_runs=2, passed_threshold=0.5)
    assert calls == [["openai/good", "openai/bad"]] * 6
    assert len(model_server.requests) == 12
    assert [(r.summary.score, r.passed) for r in (good, bad)] == [(1, True), (0, False)]
    for first, second in zip(stored_rows(good), stored_rows(bad), strict=True):
        assert first.execution_metadata.rollout_id.removesuffix("_0") + "_1" == second.execution_metadata.rollout_id


def test_groupwise_retries_and_never_scores_part_of_a_group(model_server):
    model_server.script = lambda r: failure(500) if (r["model"], add_numbers(r)) == ("good", "1") else add_numbers(r)
    calls, results = run_groups(model_server)
    assert (len(calls), len(model_server.requests)) == (2, 5 + 3)
    assert [(r.summary.scored, r.summary.errors) for r in results] == [(2, 1), (2, 1)]


@pytest.mark.parametrize("timeout", [None, 0.3])
def test_an_async_scorer_can_share_a_lock_with_a_custom_processor(timeout):
    lock = asyncio.Lock()

    class Sharing(RolloutProcessor):
        async def rollout(self, row, config):
            async with lock:
                await asyncio.sleep(0.001)
            return row

    async def scorer(row):
        async with lock:
            await asyncio.sleep(0.001)
        return sleeps() if timeout and row.ground_truth == "6" else guarded_by_alarm(row)

    summary = run_one(scorer, sums(6), rollout_processor=Sharing(), scorer_timeout=timeout).summary
    assert (summary.score, summary.scored) == (1, 5 if timeout else 6)


def test_a_mistyped_assignment_costs_at_most_its_row():
    def number_them(rows):
        for number, row in enumerate(rows):
            row.input_metadata.row_id = number
        return rows

    def scorer(row):
        result = EvaluateResult(score=1)
        result.reason = ["a", "list"]
        result.metrics["length"] = 0.5 if row.ground_truth == "1" else {"score": 0.5, "reason": ""}
        return result

    result = run_one(scorer, sums(3), preprocess_fn=number_them)
    assert [(row.input_metadata.row_id, row.get_score()) for row in result.rows()] == [("0", None), ("1", 1), ("2", 1)]
    assert result.summary.metrics["length"].mean == 0.5


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_python_without_the_private_functions_gets_advice(monkeypatch):
    monkeypatch.delattr(asyncio, "_leave_task")
    with pytest.raises(ConfigurationError, match="Await run_evaluation_async"):
        run_one(lambda row: 1, sums(1))
