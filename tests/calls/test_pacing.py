"""--ep-rpm and --ep-tpm. Only lower bounds are timed, which a busy machine cannot break."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from eval_protocol import Message, SingleTurnRolloutProcessor
from eval_protocol._clock import time_limit
from eval_protocol.exceptions import ResourceExhaustedError
from eval_protocol.policies import Allowance, _throttle, create_policy
from eval_protocol.policies._calls import _pacing
from eval_protocol.pytest._flags import _shared_limits
from eval_protocol.runner import Settings
from tests.ray.conftest import on_ray, threads
from tests.support.evals import is_right, quick_retries, run_one, sums
from tests.support.model_server import add_numbers, completion

__all__ = ["on_ray", "threads"]


def arrivals(server, usage=(7, 2)):
    times = []

    def script(request):
        times.append(time.monotonic())
        return completion(add_numbers(request), usage=usage)

    server.script = script
    return times


def test_every_role_shares_a_models_pace(model_server):
    async def judged(row):
        await create_policy(model_server.params()).complete(row.messages[:1])
        return is_right(row)

    times, started = arrivals(model_server), time.monotonic()
    assert run_one(judged, sums(8), model_server, Settings(rpm=3000)).summary.score == 1
    assert all(at - started >= number * 0.02 for number, at in enumerate(times))
    assert len(times) == 16


def test_ray_workers_share_the_pace(model_server, on_ray):
    times, started = arrivals(model_server), time.monotonic()
    assert run_one(is_right, sums(16), model_server, on_ray(rpm=3000, ray_workers=2)).summary.score == 1
    assert times[-1] - started >= 14 * 0.02


def test_tokens_are_paced_by_what_replies_really_took(model_server):
    times, started = arrivals(model_server, usage=(10, 990)), time.monotonic()
    run_one(is_right, sums(8), model_server, Settings(tpm=1_500_000), max_concurrent_rollouts=1)
    assert times[-1] - started >= 7 * 0.04


def test_a_correction_moves_those_who_wait(monkeypatch):
    monkeypatch.setattr(_pacing, "time", SimpleNamespace(monotonic=lambda: 100.0))
    pace = _pacing.Pace(None, 600)
    estimate = pace.estimate([Message(role="user", content="x" * 400)], None, 200)
    places = [pace.tokens.join(estimate.total) for _ in range(3)]
    assert [pace.tokens.seconds_until(place) for place in places] == pytest.approx([0, 30, 60])

    pace.settle(estimate, 110)

    assert [pace.tokens.seconds_until(place) for place in places[1:]] == pytest.approx([11, 41])
    assert pace.estimate([Message(role="user", content="x" * 400)], None, 200).total == 110


def test_each_model_has_its_own_pace():
    allowance = Allowance(rpm=1)
    assert allowance.pace_of({"model": "a", "temperature": 1}) is allowance.pace_of({"model": "a"})
    assert allowance.pace_of({"model": "a"}) is not allowance.pace_of({"model": "b"})


def test_an_xdist_worker_gets_its_share():
    config = SimpleNamespace(workerinput={"workercount": 4})
    allowance = _shared_limits(config, {"rpm": 100, "tpm": 2000})["_allowance"]
    assert (allowance.rpm, allowance.tpm) == (25, 500)


def test_pacing_is_not_charged_to_the_episode(model_server):
    processor = SingleTurnRolloutProcessor()
    processor.max_episode_seconds = 0.25
    result = run_one(
        is_right,
        sums(20),
        model_server,
        Settings(rpm=2400),
        rollout_processor=processor,
        max_concurrent_rollouts=20,
        exception_handler_config=quick_retries(max_tries=1),
    )
    assert result.summary.scored == 20


def test_calls_that_wait_are_let_go_when_the_budget_ends(model_server):
    priced = model_server.params(input_cost_per_token=1, output_cost_per_token=1)
    result = run_one(is_right, sums(5), model_server, Settings(rpm=0.5, max_cost=1), completion_params=[priced])
    assert (result.summary.scored, len(model_server.requests)) == (1, 1)


async def test_the_throttles_queue_and_pauses_are_not_charged():
    throttle, refusals = _throttle.Throttle(), [ResourceExhaustedError(retry_after=0.05)]
    throttle._limit, throttle._working = 1, True

    async def send():
        if refusals:
            raise refusals.pop()

    async def episode():
        async with time_limit(0.03):
            await throttle.run(send)

    await asyncio.gather(throttle.run(lambda: asyncio.sleep(0.05)), episode())
    assert not refusals
