"""What only real processes show. test_real_cluster.py runs this."""

import asyncio
import signal
import threading
from pathlib import Path

import pytest

from eval_protocol import EvaluateResult
from eval_protocol.exceptions import ConfigurationError
from tests.ray.test_running import KEY, outcomes
from tests.support.evals import is_right, run_one, sums
from tests.support.model_server import add_numbers


def test_scorers_run_on_the_main_threads_of_both_nodes(model_server, on_ray, monkeypatch):
    def scorer(row):
        import warnings

        import ray

        assert threading.current_thread() is threading.main_thread()
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        warnings.warn("heard on the driver", stacklevel=1)
        return EvaluateResult(score=is_right(row), reason=ray.get_runtime_context().get_node_id())

    # The cluster is older than these variables.
    monkeypatch.setenv("EP_LLM_BASE_URL", model_server.url)
    monkeypatch.setenv("EP_LLM_API_KEY", KEY)
    with pytest.warns(UserWarning, match="heard on the driver"):
        result = run_one(scorer, sums(40), model_server, on_ray(), completion_params=[{"model": "openai/scripted"}])

    assert (result.summary.scored, result.summary.score) == (40, 1)
    assert len({row.evaluation_result.reason for row in result.rows()}) == 2
    assert model_server.headers[0]["authorization"] == f"Bearer {KEY}"


def test_work_that_fits_nowhere_says_so(on_ray):
    with pytest.raises(ConfigurationError, match="a worker needs 1 GPU, and 0 of 0 are free"):
        run_one(is_right, sums(2), None, on_ray(ray_resources={"GPU": 1}, ray_timeout=1))


def test_a_lost_node_loses_no_row(model_server, on_ray, two_nodes):
    async def script(request):
        if len(model_server.requests) == 20:
            two_nodes.remove_node(two_nodes.second_node, allow_graceful=False)
        await asyncio.sleep(0.1)
        return add_numbers(request)

    model_server.script = script
    result = run_one(is_right, sums(60), model_server, on_ray(max_retry=1), max_concurrent_rollouts=8)

    assert outcomes(result) == [(f"q{n}", "scored", 1.0) for n in range(60)]
    assert "Workers lost: 1." in result.notes[0]
    assert len(model_server.requests) <= 60 + 8


def test_no_key_has_reached_rays_logs(two_nodes):
    logs = [file for file in Path(two_nodes.head_node.get_logs_dir_path()).rglob("*") if file.is_file()]

    assert any(file.name.startswith("worker-") for file in logs)
    assert [file.name for file in logs if KEY.encode() in file.read_bytes()] == []
