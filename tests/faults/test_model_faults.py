"""A fifth of the model's calls fail, at random and in several ways."""

import json
import random

import pytest
from aiohttp import web

from tests.faults import runs
from tests.support.model_server import failure


class HangsUp(web.StreamResponse):
    async def prepare(self, request):
        request.transport.abort()
        return await super().prepare(request)


FAULTS = [
    lambda: failure(500),
    lambda: failure(503),
    lambda: failure(429, retry_after="0"),
    lambda: web.Response(text="<html>Bad gateway</html>"),
    lambda: web.Response(text='{"choices": [{"mess', content_type="application/json"),
    HangsUp,
]


@pytest.fixture
def faults(server):
    chance, given = random.Random(0), []

    def script(request):
        if chance.random() >= 0.2:
            return runs.reply(request)
        given.append(chance.choice(FAULTS))
        return given[-1]()

    server.script = script
    return given


def test_with_enough_tries_the_results_are_those_of_an_undisturbed_run(server, faults, undisturbed, tmp_path):
    status, output = runs.finish(runs.start(tmp_path, server, "--ep-max-retry", "15"))

    assert status == 0, output
    assert runs.results(tmp_path) == undisturbed
    assert set(faults) == set(FAULTS)
    assert len(server.requests) - len(faults) == 2 * runs.QUESTIONS * runs.RUNS


def test_without_retries_the_test_fails_no_failure_counts_as_zero_and_a_resume_mends_it(
    server, faults, undisturbed, tmp_path
):
    status, output = runs.finish(runs.start(tmp_path, server, "--ep-max-retry", "1"))

    assert status == 1, output
    scores = [score for _, score, _ in runs.results(tmp_path)["rows"]]
    assert all(score in (None, right) for score, right in zip(scores, undisturbed["file"], strict=True))
    assert json.loads((tmp_path / "summary.json").read_text())["unscored"] == scores.count(None) > 0

    assert runs.finish(runs.start(tmp_path, server, "--ep-resume", "--ep-max-retry", "15"))[0] == 0
    assert runs.results(tmp_path) == undisturbed
