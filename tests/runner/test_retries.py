import asyncio
from collections import Counter

import httpx
import pytest

from eval_protocol import Message, Status
from eval_protocol.exceptions import ConfigurationError, ResponseQualityError
from eval_protocol.rollouts import (
    BackoffConfig,
    ExceptionHandlerConfig,
    NoOpRolloutProcessor,
    RolloutProcessor,
    RolloutProcessorConfig,
    RolloutResultPostProcessor,
    SingleTurnRolloutProcessor,
    _retry,
)
from eval_protocol.runner import Settings
from tests.support.evals import is_right, quick_retries, run_one, stored_rows, sums
from tests.support.loopback import free_port
from tests.support.model_server import add_numbers, failure


class Failing(RolloutProcessor):
    """Leaves a mark on the row, then fails so many times."""

    def __init__(self, error, times=99):
        self.error, self.times, self.seen = error, times, []

    async def rollout(self, row, config):
        self.seen.append((len(row.messages), row.execution_metadata.rollout_id))
        row.messages.append(Message(role="assistant", content=row.ground_truth))
        if len(self.seen) <= self.times:
            raise self.error()
        return row


@pytest.mark.parametrize(("status", "requests"), [(500, 3), (503, 3), (429, 3), (400, 1), (401, 1), (404, 1)])
def test_max_tries_counts_every_request(model_server, status, requests):
    model_server.script = lambda request: failure(status)
    run_one(is_right, sums(1), model_server)
    assert len(model_server.requests) == requests


def test_max_retry_setting(model_server):
    model_server.script = lambda request: failure(500)
    run_one(is_right, sums(1), model_server, Settings(max_retry=5))
    assert len(model_server.requests) == 5


def test_a_retry_starts_from_a_fresh_row_with_the_same_id():
    processor = Failing(ConnectionResetError, times=2)
    result = run_one(is_right, sums(1), rollout_processor=processor)
    (row,) = stored_rows(result)
    assert processor.seen == [(1, row.execution_metadata.rollout_id)] * 3
    assert (len(row.messages), row.get_score()) == (2, 1)


def http_error(status):
    request = httpx.Request("GET", "http://127.0.0.1")
    return lambda: httpx.HTTPStatusError("no", request=request, response=httpx.Response(status))


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (TimeoutError, 3),
        (ResponseQualityError, 3),
        (lambda: httpx.ConnectError("no"), 3),
        (http_error(502), 3),
        (http_error(400), 1),
        (KeyError, 1),
        (asyncio.CancelledError, 1),
    ],
)
def test_what_a_custom_processor_raises(error, attempts):
    processor = Failing(error)
    assert run_one(is_right, sums(1), rollout_processor=processor).summary.errors == 1
    assert len(processor.seen) == attempts


def test_own_retryable_set_and_giveup_func():
    config = ExceptionHandlerConfig({KeyError}, BackoffConfig(base_delay=0, max_tries=4))
    for error, attempts in [(KeyError, 4), (OSError, 1)]:
        processor = Failing(error)
        run_one(is_right, sums(1), rollout_processor=processor, exception_handler_config=config)
        assert len(processor.seen) == attempts
    processor = Failing(OSError)
    run_one(is_right, sums(1), rollout_processor=processor, exception_handler_config=quick_retries(giveup_func=bool))
    assert len(processor.seen) == 1


def test_delays_grow_from_the_base_delay():
    exact = BackoffConfig(jitter=lambda delay: delay, max_delay=5)
    assert [exact.delay(n) for n in (1, 2, 3, 4, 5000)] == [1, 2, 4, 5, 5]
    assert BackoffConfig(strategy="constant", base_delay=3).delay(4) == 3
    jittered = {BackoffConfig().delay(2) for _ in range(20)}
    assert len(jittered) > 1
    assert all(2 <= delay <= 2.5 for delay in jittered)
    with pytest.raises(ConfigurationError, match="linear"):
        BackoffConfig(strategy="linear")


async def test_retry_after_is_waited_for(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    async def attempt():
        raise ResponseQualityError(retry_after=7)

    monkeypatch.setattr(_retry.asyncio, "sleep", sleep)
    with pytest.raises(ResponseQualityError):
        await _retry.with_retries(attempt, None)
    assert waits == [7, 7]


def test_a_returned_error_status_is_retried_and_kept():
    class Unavailable(RolloutProcessor):
        calls = 0

        async def rollout(self, row, config):
            self.calls += 1
            row.rollout_status = Status.rollout_unavailable_error("no sandbox")
            return row

    processor = Unavailable()
    (row,) = stored_rows(run_one(is_right, sums(1), rollout_processor=processor))
    assert (processor.calls, row.rollout_status.code, row.get_score()) == (3, Status.Code.UNAVAILABLE, None)


def test_a_post_processor_forces_a_retry():
    class RejectOnce(RolloutResultPostProcessor):
        calls = 0

        def process(self, result):
            self.calls += 1
            if self.calls == 1:
                raise ResponseQualityError("repetitive")

    post = RejectOnce()

    class Checked(NoOpRolloutProcessor):
        async def rollout(self, row, config):
            config.post_processor = post
            return row

    assert run_one(is_right, sums(1), rollout_processor=Checked()).summary.scored == 1
    assert post.calls == 2


@pytest.mark.parametrize(("status", "words"), [(401, "Incorrect API key"), (404, "no such model"), (400, "bad name")])
def test_a_wrong_key_or_model_stops_the_run(model_server, status, words):
    model_server.script = lambda request: failure(status, words)
    result = run_one(is_right, sums(5000), model_server)
    (message,) = result.experiment.failures
    assert words in message
    assert len(model_server.requests) < 500
    assert "running" not in {row.get_outcome() for row in stored_rows(result)}


def test_a_dead_address_stops_the_run():
    params = {"model": "openai/m", "base_url": f"http://127.0.0.1:{free_port()}/v1"}
    result = run_one(is_right, sums(2000), completion_params=[params], rollout_processor=SingleTurnRolloutProcessor())
    (message,) = result.experiment.failures
    assert params["base_url"].removesuffix("/v1").removeprefix("http://") in message
    assert result.summary.errors < 500


def test_quick_refusals_of_some_rows_do_not_stop_the_slow_rest(model_server):
    async def script(request):
        if int(add_numbers(request)) % 2:
            return failure(400, "content filter")
        await asyncio.sleep(0.1)
        return add_numbers(request)

    model_server.script = script
    summary = run_one(is_right, sums(60), model_server).summary
    assert (summary.scored, summary.errors) == (30, 30)


def test_a_key_that_stops_working_stops_the_run(model_server):
    model_server.script = lambda request: "1" if len(model_server.requests) < 20 else failure(401, "revoked")
    result = run_one(is_right, sums(1000), model_server, max_concurrent_rollouts=4)
    assert "in a row failed" in result.experiment.failures[0]
    assert len(model_server.requests) < 300


def test_an_unknown_provider_is_one_error_not_one_per_row():
    with pytest.raises(ConfigurationError, match="nowhere"):
        run_one(
            is_right,
            sums(50),
            completion_params=[{"model": "nowhere/m"}],
            rollout_processor=SingleTurnRolloutProcessor(),
        )


class Batched(RolloutProcessor):
    """A processor in the older style, which fails each row's first attempt."""

    def __init__(self):
        self.calls, self.events, self.attempts = [], [], Counter()

    def __call__(self, rows, config):
        self.calls.append((len(rows), config.kwargs.get("start_server", True), config.kwargs["colour"]))

        async def play(row):
            async with config.semaphore:
                self.attempts[row.execution_metadata.rollout_id] += 1
                row.messages.append(Message(role="assistant", content=row.ground_truth))
                if self.attempts[row.execution_metadata.rollout_id] == 1:
                    raise ConnectionError
                return row

        return [asyncio.create_task(play(row)) for row in rows]

    def setup(self):
        self.events.append("setup")

    async def acleanup(self):
        self.events.append("acleanup")

    def cleanup(self):
        self.events.append("cleanup")


def test_a_processor_that_overrides_call():
    processor = Batched()
    arguments = {"num_runs": 2, "max_concurrent_rollouts": 1, "rollout_processor_kwargs": {"colour": "red"}}
    result = run_one(is_right, sums(3), rollout_processor=processor, **arguments)
    assert processor.calls == [(3, True, "red")] * 2 + [(1, False, "red")] * 6
    assert processor.events == ["setup", "acleanup", "cleanup"]
    assert [(len(row.messages), row.get_score()) for row in stored_rows(result)] == [(2, 1)] * 6


def test_a_processor_that_drops_rows_is_refused():
    class Dropping(RolloutProcessor):
        def __call__(self, rows, config):
            return NoOpRolloutProcessor()(rows[1:], config)

    with pytest.raises(ConfigurationError, match="2 tasks for 3 rows"):
        run_one(is_right, sums(3), rollout_processor=Dropping())


async def test_a_processor_can_be_called_by_hand(model_server):
    config = RolloutProcessorConfig(model_server.params(), "", asyncio.Semaphore(2))
    rows = await asyncio.gather(*SingleTurnRolloutProcessor()(sums(3), config))
    assert [row.get_answer() for row in rows] == ["1", "2", "3"]
