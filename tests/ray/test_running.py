"""An eval gives on Ray what it gives without."""

import asyncio
import os
import signal
import threading
import time
from collections import Counter

import pytest

from eval_protocol import EnvironmentRolloutProcessor, EvaluateResult, Message, run_evaluation
from eval_protocol.dataset_logger import logger_for
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import remark
from eval_protocol.rollouts import BackoffConfig, ExceptionHandlerConfig, RolloutProcessor
from eval_protocol.runner import Settings
from tests.support.evals import is_right, make_eval, run_one, stored_rows, sums
from tests.support.model_server import add_numbers, failure, last_text

KEY = "sk-ray-0123456789abcdef"


def die():
    """End the worker that this scorer is on."""
    if worker := getattr(threading.current_thread(), "worker", None):
        return worker.kill()
    return os.kill(os.getpid(), signal.SIGKILL)


def outcomes(result):
    return [(row.input_metadata.row_id, row.get_outcome(), row.get_score()) for row in stored_rows(result)]


def test_rows_scores_and_errors_equal_a_plain_runs(model_server, on_ray):
    model_server.script = lambda request: (
        failure(400, f"Bad key {KEY}") if "is 12+" in last_text(request) else add_numbers(request).replace("7", "x")
    )

    def scorer(row, weight):
        if row.input_metadata.row_id == "q3":
            raise KeyError("no such thing")
        return weight * is_right(row)

    params = [model_server.params(api_key=KEY)]
    test = make_eval(scorer, sums(20), model_server, completion_params=params, num_runs=2)
    plain, remote = (run_evaluation(test, fixtures={"weight": 0.5}, settings=given)[0] for given in (None, on_ray()))

    assert outcomes(remote) == outcomes(plain)
    assert remote.summary.causes == plain.summary.causes
    assert (remote.summary.scored, remote.summary.score, remote.passed) == (36, plain.summary.score, False)
    assert remote.notes == ["Ray: 2 of 2 workers started."]
    assert {row.pid for row in stored_rows(remote)} == {os.getpid()}
    assert not any(KEY in row.to_json() for row in stored_rows(remote))
    assert {headers["authorization"] for headers in model_server.headers} == {f"Bearer {KEY}"}


class Counting:
    def reset(self):
        return "What is 0+1?"

    def step(self, reply):
        return f"What is {reply}+1?", 1.0, reply == "3"


def test_turns_reach_the_store_while_the_episode_runs(model_server, on_ray):
    seen = []

    async def script(request):
        if last_text(request) == "What is 2+1?":
            async with asyncio.timeout(30):
                while not seen or len(seen[-1].get_assistant_messages()) < 2:
                    await asyncio.sleep(0.02)
                    seen.extend(logger_for().read())
        return add_numbers(request)

    model_server.script = script
    processor = EnvironmentRolloutProcessor(Counting)
    result = run_one(lambda row: row.get_total_reward(), sums(1), model_server, on_ray(), rollout_processor=processor)

    assert seen[-1].get_outcome() == "running"
    assert [message.text for message in seen[-1].messages[-3:]] == ["What is 1+1?", "2", "What is 2+1?"]
    assert result.summary.score == 3


def test_work_in_flight_is_bounded_over_all_workers(model_server, on_ray):
    counts = Counter()

    async def script(request):
        counts["now"] += 1
        counts["most"] = max(counts["most"], counts["now"])
        await asyncio.sleep(0.05)
        counts["now"] -= 1
        return add_numbers(request)

    model_server.script = script
    result = run_one(is_right, sums(20), model_server, on_ray(), max_concurrent_rollouts=3)

    assert (result.summary.score, counts["most"]) == (1, 3)


class OddError(Exception):
    """Like many, it cannot be unpickled."""

    def __init__(self, *, code):
        super().__init__(f"code {code}")


class Flaky(RolloutProcessor):
    def __init__(self, folder):
        self.folder = folder

    async def rollout(self, row, config):
        name = row.input_metadata.row_id
        with (self.folder / name).open("a") as file:
            file.write(f"{row.execution_metadata.rollout_id} {len(row.messages)}\n")
        row.messages.append(Message(role="assistant", content=row.ground_truth))
        if name == "q0" and len((self.folder / name).read_text().splitlines()) == 2:
            return row
        raise OddError(code=name) if name != "q2" else TypeError("not worth a retry")

    def setup(self):
        (self.folder / f"setup-{os.getpid()}-{threading.get_ident()}").touch()

    def cleanup(self):
        (self.folder / f"cleanup-{os.getpid()}-{threading.get_ident()}").touch()


def test_the_driver_retries_what_the_eval_says_from_a_fresh_row(on_ray, tmp_path):
    backoff = BackoffConfig(base_delay=0.001, giveup_func=lambda error: "q3" in str(error))
    retries = ExceptionHandlerConfig({OddError}, backoff)
    result = run_one(
        is_right, sums(4), None, on_ray(), rollout_processor=Flaky(tmp_path), exception_handler_config=retries
    )

    rows = stored_rows(result)
    for row, tries in zip(rows, (2, 3, 1, 1), strict=True):
        attempts = (tmp_path / row.input_metadata.row_id).read_text().splitlines()
        assert attempts == [f"{row.execution_metadata.rollout_id} 1"] * tries
    assert [row.get_outcome() for row in rows] == ["scored", "error", "error", "error"]
    assert rows[1].rollout_status.message.startswith("OddError at test_running.py:")
    assert rows[1].get_answer() == "2"
    assert len(list(tmp_path.glob("setup-*"))) == len(list(tmp_path.glob("cleanup-*"))) == 2


def test_a_lost_worker_loses_no_row_and_uses_no_try(model_server, on_ray, tmp_path):
    async def slow_at_the_end(request):
        await asyncio.sleep(0.5 * (int(add_numbers(request)) > 20))
        return add_numbers(request)

    def scorer(row):
        if row.input_metadata.row_id == "q5" and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            die()
        return is_right(row)

    model_server.script = slow_at_the_end
    result = run_one(scorer, sums(30), model_server, on_ray(max_retry=1))

    assert outcomes(result) == [(f"q{n}", "scored", 1.0) for n in range(30)]
    assert {len(row.messages) for row in stored_rows(result)} == {2}
    assert "Workers lost: 1." in result.notes[0]
    assert sum("is 5+" in last_text(request) for request in model_server.requests) == 1


def test_a_row_that_kills_its_workers_fails_alone(model_server, on_ray):
    async def scorer(row):
        if row.input_metadata.row_id == "q2":
            die()
        await asyncio.sleep(0.2)
        return is_right(row)

    result = run_one(scorer, sums(6), model_server, on_ray())

    assert [outcome for _, outcome, _ in outcomes(result)] == ["scored"] * 2 + ["error"] + ["scored"] * 3
    assert "3 Ray workers when they died" in stored_rows(result)[2].get_unscored_cause()


def test_scorer_timeout_holds(on_ray):
    def scorer(row):
        while row.input_metadata.row_id == "q1":
            time.sleep(0.01)
        return 1

    result = run_one(scorer, sums(8), None, on_ray(), scorer_timeout=0.5)

    assert result.summary.scored == 7
    assert "scorer_timeout" in stored_rows(result)[1].get_unscored_cause()


def test_groups_are_scored_on_the_driver(model_server, on_ray):
    calls, unpicklable = [], threading.Lock()

    def scorer(rows):
        with unpicklable:
            calls.append([row.get_answer() for row in rows])
        return [EvaluateResult(score=row.get_answer() == "a") for row in rows]

    model_server.script = lambda request: request["model"]
    params = [model_server.params("a"), model_server.params("b")]
    test = make_eval(scorer, sums(4), model_server, completion_params=params, mode="groupwise")

    assert [result.summary.score for result in run_evaluation(test, settings=on_ray())] == [1, 0]
    assert calls == [["a", "b"]] * 4


def test_resume_and_rescore_call_the_model_only_for_what_is_missing(model_server, on_ray):
    model_server.script = lambda request: failure(400) if "is 4+" in last_text(request) else add_numbers(request)
    test = make_eval(is_right, sums(6), model_server)
    (first,) = run_evaluation(test)
    model_server.script, model_server.requests[:] = add_numbers, []

    (resumed,) = run_evaluation(test, settings=on_ray(resume=True))
    rescored = run_one(lambda row: 0.25, sums(6), model_server, on_ray(rescore="latest"))

    assert resumed.experiment.experiment_id == first.experiment.experiment_id
    assert (resumed.summary.scored, rescored.summary.score) == (6, 0.25)
    assert list(map(last_text, model_server.requests)) == ["What is 4+1?"]


def test_a_baseline_catches_a_regression(model_server, on_ray, tmp_path):
    test = make_eval(is_right, sums(20), model_server)
    baseline = tmp_path / "baseline.json"
    run_evaluation(test, settings=Settings.from_env(save_baseline=baseline))
    model_server.script = lambda request: "wrong"

    (result,) = run_evaluation(test, settings=on_ray(baseline=baseline))

    assert (result.passed, result.comparison.verdict) == (False, "worse")


def test_the_breaker_stops_a_run_with_a_wrong_key(model_server, on_ray):
    model_server.script = lambda request: failure(401)
    result = run_one(is_right, sums(500), model_server, on_ray(max_retry=1), max_concurrent_rollouts=10)

    assert "the first 10 rows all failed" in result.experiment.failures[0]
    assert len(model_server.requests) < 250
    assert "running" not in {row.get_outcome() for row in stored_rows(result)}


class WholeRuns(RolloutProcessor):
    def __call__(self, rows, config):
        async def play(row):
            row.messages.append(Message(role="assistant", content=str(config.kwargs["start_server"])))
            config.logger.log(row)
            return row

        return [asyncio.create_task(play(row)) for row in rows]


def test_a_processor_that_overrides_call_starts_its_server_once_on_each_worker(on_ray):
    result = run_one(lambda row: 1, sums(8), None, on_ray(), rollout_processor=WholeRuns())

    assert Counter(row.get_answer() for row in result.rows()) == {"True": 2, "False": 6}


@pytest.mark.parametrize("stop", [ConfigurationError, pytest.skip.Exception], ids=["mistake", "skip"])
def test_what_speaks_for_the_whole_run_is_raised_on_the_driver(on_ray, stop):
    name = stop.__name__

    def scorer(row):
        if name == "Skipped":
            pytest.skip("not today")
        raise ConfigurationError("not today")

    with pytest.raises(stop, match="not today"):
        run_one(scorer, sums(3), None, on_ray())


class CannotStart(RolloutProcessor):
    def setup(self):
        raise RuntimeError(f"refused {KEY}")


def test_a_failed_setup_stops_the_run_and_shows_no_key(on_ray):
    with pytest.raises(ConfigurationError, match=r"cannot run this eval: RuntimeError at .*refused \[redacted\]"):
        run_one(
            is_right, sums(3), None, on_ray(), rollout_processor=CannotStart(), completion_params=[{"api_key": KEY}]
        )


def test_an_aborted_episode_keeps_the_turn_that_it_was_in(model_server, on_ray, tmp_path):
    class Stalls:
        def reset(self):
            return "1+1?"

        async def step(self, reply):
            try:
                (tmp_path / "first").touch(exist_ok=False)
            except FileExistsError:
                raise ConfigurationError("The licence has run out.") from None
            await asyncio.sleep(60)

    with pytest.raises(ConfigurationError, match="licence"):
        run_one(is_right, sums(2), model_server, on_ray(), rollout_processor=EnvironmentRolloutProcessor(Stalls))

    store = logger_for().store
    rows = store.iter_rows(store.find_experiment("latest").experiment_id)
    kept = [(row.get_outcome(), row.get_answer(), len(row.get_calls())) for row in rows]
    assert kept == [("aborted", "2", 1)] * 2


def test_workers_share_one_budget(model_server, on_ray):
    priced = [model_server.params(input_cost_per_token=0, output_cost_per_token=0.05)]
    settings = on_ray(max_cost=1, ray_workers=2)

    result = run_one(is_right, sums(30), model_server, settings, completion_params=priced, max_concurrent_rollouts=2)

    assert result.passed is False
    assert 10 <= result.summary.scored == len(model_server.requests) <= 11


class Remarking(RolloutProcessor):
    async def rollout(self, row, config):
        remark(row, "{count} played.")
        row.messages.append({"role": "assistant", "content": str(row.execution_metadata.run_index)})
        return row


def test_a_questions_repeats_and_remarks(on_ray):
    def ranked(rows):
        return [int(row.get_answer()) / len(rows) for row in rows]

    result = run_one(ranked, sums(2), settings=on_ray(), rollout_processor=Remarking(), mode="question", num_runs=2)
    assert (result.scores, result.summary.remarks) == ({"q0": [0, 0.5], "q1": [0, 0.5]}, ["4 played."])


def test_asserts_and_a_scorers_remarks(on_ray):
    def asserts(row):
        remark(row, "{count} scored.")
        assert row.get_answer() == "0"

    arguments = {"rollout_processor": Remarking(), "num_runs": 2, "must_pass": lambda row: True}
    result = run_one(asserts, sums(1), settings=on_ray(), score_asserts=True, **arguments)
    assert (result.summary.score, result.summary.remarks) == (0.5, ["2 played.", "2 scored."])
    assert not result.passed
