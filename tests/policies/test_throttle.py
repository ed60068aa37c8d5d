"""Whole runs against simulated rate limits, with the default retries, on a clock that skips its waits."""

import asyncio
import math
import random
import selectors

import pytest

from eval_protocol.exceptions import ResourceExhaustedError
from eval_protocol.policies import create_policy
from eval_protocol.policies._throttle import Throttle
from eval_protocol.rollouts import BackoffConfig, ExceptionHandlerConfig, _retry
from tests.policies.asking import user
from tests.support.model_server import failure


class SkippingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything is waiting, and nothing is due"
        self.now += timeout + 1e-9
        return []


class Server:
    """Refuses a request unless `allows(server)`."""

    def __init__(self, allows, latency, retry_after=None):
        self.allows, self.latency, self.retry_after = allows, latency, retry_after
        self.random = random.Random(0)
        self.accepted, self.in_flight, self.refused, self.now = [], 0, 0, 0.0

    async def send(self):
        await asyncio.sleep(self.random.uniform(0.001, 0.003))
        self.now = asyncio.get_running_loop().time()
        if not self.allows(self):
            self.refused += 1
            raise ResourceExhaustedError(retry_after=self.retry_after)
        self.accepted.append(self.now)
        self.in_flight += 1
        await asyncio.sleep(self.latency * self.random.uniform(0.5, 1.5))
        self.in_flight -= 1


def simulate(server, rows, throttled=True):
    """How many rows were lost, and the seconds that it took."""

    async def run():
        throttle, slots = Throttle(), asyncio.Semaphore(96)

        async def row():
            async with slots:
                await _retry.with_retries(lambda: throttle.run(server.send) if throttled else server.send(), None)

        outcomes = await asyncio.gather(*(row() for _ in range(rows)), return_exceptions=True)
        return sum(outcome is not None for outcome in outcomes)

    selector = SkippingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    _retry._jitter_source.seed(0)
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(run()), selector.now


def at_once(most):
    return lambda server: server.in_flight < most


def per_window(most, seconds):
    return lambda s: len(s.accepted) < most or s.accepted[-most] // seconds < s.now // seconds


def per_sliding_window(most, seconds):
    return lambda s: len(s.accepted) < most or s.accepted[-most] + seconds < s.now


LIMITS = {
    "4 at once": (at_once(4), 0.5, 8),
    "4 at once, quick": (at_once(4), 0.02, 200),
    "1 at once, slow": (at_once(1), 10, 0.1),
    "20 a second": (per_window(20, 1), 0.001, 20),
    "20 a second, slow": (per_sliding_window(20, 1), 2, 20),
    "evenly spaced": (per_sliding_window(1, 0.1), 0.01, 10),
    "100 a minute": (per_window(100, 60), 1, 100 / 60),
    "60 in any minute": (per_sliding_window(60, 60), 3, 1),
}


@pytest.mark.parametrize("retry_after", [None, 1])
@pytest.mark.parametrize("limit", LIMITS)
def test_a_rate_limited_run_loses_no_row_and_keeps_up_with_the_limit(limit, retry_after):
    allows, latency, rows_a_second = LIMITS[limit]
    lost, seconds = simulate(Server(allows, latency, retry_after), 400)
    assert lost == 0
    assert seconds < 5 + 3 * 400 / rows_a_second


def test_without_the_throttle_the_same_run_loses_rows():
    assert simulate(Server(at_once(4), 0.5), 400, throttled=False)[0] > 100


def test_concurrency_recovers_when_the_limit_lifts():
    server = Server(lambda server: server.in_flight < (4 if server.now < 10 else math.inf), 1)
    lost, seconds = simulate(server, 1000)
    assert lost == 0
    assert seconds < 35  # It would take 250 at four at once.


def test_scattered_refusals_do_not_hold_up_the_rest():
    def flaky():
        return Server(lambda server: server.random.random() > 0.2, 0.5, retry_after=1)

    assert simulate(flaky(), 600)[1] < 2.5 * simulate(flaky(), 600, throttled=False)[1]


def test_an_endpoint_that_refuses_everything_still_fails_quickly():
    lost, seconds = simulate(Server(lambda _: False, 1), 400)
    assert lost == 400
    assert seconds < 40


async def test_a_cancelled_request_gives_its_place_back():
    throttle, server = Throttle(), Server(lambda _: False, 0)
    await asyncio.gather(*(throttle.run(server.send) for _ in range(5)), return_exceptions=True)
    server.allows = at_once(1)
    tasks = [asyncio.create_task(throttle.run(server.send)) for _ in range(4)]
    await asyncio.sleep(0)
    tasks[1].cancel()  # While it waits.
    await tasks[0]
    tasks[2].cancel()  # Just after it was let in.
    await asyncio.wait_for(tasks[3], 30)
    assert len(server.accepted) == 2


async def test_over_http_with_some_rollouts_cancelled(model_server):
    in_flight = 0

    async def two_at_once(_):
        nonlocal in_flight
        if in_flight >= 2:
            return failure(429)
        in_flight += 1
        await asyncio.sleep(0.01)
        in_flight -= 1
        return "ok"

    model_server.script = two_at_once
    policy = create_policy(model_server.params())
    retries = ExceptionHandlerConfig(backoff_config=BackoffConfig(base_delay=0.05))
    tasks = [
        asyncio.create_task(_retry.with_retries(lambda i=i: policy.complete(user(str(i))), retries)) for i in range(60)
    ]
    await asyncio.sleep(0.2)
    for task in tasks[40:]:
        task.cancel()
    assert [turn.message.content for turn in await asyncio.gather(*tasks[:40])] == ["ok"] * 40
