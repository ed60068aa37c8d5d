"""Three ways run in this process. test_real_ray.py runs the same tests on Ray, in a network namespace."""

import os
import signal

import pytest

from tests.parity import ways
from tests.parity.evals import Stage
from tests.plugin.conftest import project
from tests.ray.conftest import lasting_workers, two_nodes
from tests.support.model_server import completion, last_text
from tests.training.conftest import quiet_and_on_one_thread, word_model

__all__ = ["lasting_workers", "project", "quiet_and_on_one_thread", "two_nodes", "word_model"]

IN_PROCESS = [ways.through_run_evaluation, ways.through_pytest, ways.through_a_trainer]


def judge_or_customer(request):
    if request["model"] == "customer":
        return completion("red blue red", usage=(30, 3))
    return completion(f"VERDICT: {'PASS' if 'user: red' in last_text(request) else 'FAIL'}", usage=(100, 5))


@pytest.fixture(params=[ways.through_ray] if os.environ.get("IN_LOOPBACK_NAMESPACE") else IN_PROCESS)
def way(request):
    return request.param


@pytest.fixture
def play(way, request, word_model, model_server, tmp_path_factory):
    """Plays an eval one way, and checks that its rows and figures are those of a run through `run_evaluation`."""
    model_server.script = judge_or_customer

    def once(way, build, ray_workers=1):
        stage = Stage(word_model, model_server.url, str(tmp_path_factory.mktemp("stage")), os.getpid())
        return ways.play(way, build, ways.Played(stage, ray_workers), request)

    def play(build, ray_workers=1):
        played = once(way, build, ray_workers)
        ways.assert_same(played, once(ways.through_run_evaluation, build))
        return played

    # A shell has its background jobs ignore Ctrl-C.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield play
    signal.signal(signal.SIGINT, handler)
