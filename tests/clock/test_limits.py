"""A limit charges an episode's own time. The tests move the clock by hand, so none of them sleeps for long."""

import asyncio
import time

import pytest

from eval_protocol._clock import free_if_it_fails, on_own_time, time_limit, waiting
from eval_protocol.environments._workers import call_once


async def expires(seconds, work):
    try:
        async with time_limit(seconds):
            await work
            await asyncio.sleep(0.001)
    except TimeoutError:
        return True
    return False


@pytest.fixture
def block(monkeypatch):
    """Holds the loop for any number of seconds, at once."""
    real, skipped = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(skipped))
    return skipped.append


@pytest.fixture
def spend(block):
    """Lets seconds go by while the loop keeps turning."""

    async def spend(seconds):
        for _ in range(round(seconds / 0.02)):
            block(0.02)
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    return spend


def test_a_wait_stops_every_limit_around_it_and_the_rest_is_charged(spend):
    async def work(own):
        async with time_limit(4):
            with waiting(), waiting():
                await spend(6)
            await spend(own)

    assert not asyncio.run(expires(2, work(1)))
    assert asyncio.run(expires(2, work(3)))


def test_one_episodes_wait_does_not_stop_anothers_limit(spend):
    async def wait():
        with waiting():
            await spend(3)

    async def both():
        return await asyncio.gather(expires(1, wait()), expires(1, asyncio.sleep(2)))

    assert asyncio.run(both()) == [False, True]


def test_only_the_attempt_that_succeeds_is_charged(spend):
    async def work(last):
        for _ in range(3):
            with pytest.raises(OSError, match="down"), free_if_it_fails():  # noqa: PT012
                await spend(1)
                raise OSError("down")
        for _ in range(2):
            with free_if_it_fails():
                await spend(last)

    assert not asyncio.run(expires(2, work(0.5)))
    assert asyncio.run(expires(2, work(1.5)))


@pytest.mark.parametrize(("limit", "culprit_expires"), [(5, True), (12, False)])
def test_a_blocked_loop_is_charged_once_to_whoever_blocked_it(block, limit, culprit_expires):
    async def slow_tool():
        await asyncio.sleep(0)
        block(8)

    async def all_three():
        culprit = expires(limit, on_own_time(call_once(slow_tool)))
        return await asyncio.gather(
            culprit, expires(5, call_once(asyncio.sleep, 0.01)), expires(5, asyncio.sleep(0.01))
        )

    with pytest.warns(UserWarning, match="slow_tool is async, and blocked the event loop"):
        assert asyncio.run(all_three()) == [culprit_expires, False, False]


def test_an_async_function_that_exits_fails_like_a_sync_one():
    def sync():
        raise SystemExit(0)

    async def coroutine():
        raise SystemExit(0)

    for function in (sync, coroutine):
        with pytest.raises(RuntimeError, match=r"The call raised SystemExit\(0\)"):
            asyncio.run(call_once(function))
