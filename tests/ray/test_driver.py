"""Refusals, placement and the hub: the driver's side, with no cluster."""

import os
import sys
import threading
import time
from pathlib import Path

import pytest

from eval_protocol import run_evaluation
from eval_protocol._spec._discover import import_file
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.rollouts import RolloutProcessor
from eval_protocol.runner import Settings
from eval_protocol.runner._ray import _cluster, _pool
from eval_protocol.runner._ray._shipment import Surroundings
from tests.support.evals import is_right, make_eval, run_one, sums
from tests.support.loopback import free_port

LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ({}, {"cache": True}, "--ep-cache cannot be used with --ep-ray"),
        ({"completion_params": [{"http_client": threading.Lock()}]}, {}, r"completion_params\['http_client'\]"),
        ({"rollout_processor_kwargs": {"lock": threading.Lock()}}, {}, "cannot send rollout_processor_kwargs"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(model_server, threads, on_ray, arguments, settings, message):
    with pytest.raises(ConfigurationError, match=message):
        run_one(is_right, sums(1), model_server, on_ray(**settings), **arguments)
    assert not threads.workers


def test_an_unpicklable_fixture_is_named(on_ray):
    with pytest.raises(ConfigurationError, match="the fixture or argument 'guard'"):
        run_evaluation(
            make_eval(lambda row, guard: 1, sums(1)), fixtures={"guard": threading.Lock()}, settings=on_ray()
        )


def test_an_unpicklable_object_at_the_top_of_the_file_is_imported(on_ray):
    assert run_one(lambda row: not LOCK.locked(), sums(1), None, on_ray()).summary.score == 1


def test_a_run_that_would_all_be_on_the_driver_is_refused(on_ray):
    with pytest.raises(ConfigurationError, match="nothing to run"):
        run_one(lambda rows: rows, sums(1), None, on_ray(), mode="all")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"ray_workers": 2}, "--ep-ray-workers needs --ep-ray"),
        ({"ray": "local", "ray_timeout": 0}, "--ep-ray-timeout is 0"),
        ({"ray": "local", "ray_resources": {"GPU": "one"}}, "gives GPU as 'one'"),
    ],
)
def test_bad_settings(fields, message):
    with pytest.raises(ConfigurationError, match=message):
        Settings(**fields)


@pytest.mark.parametrize("address", ["ray://head:10001", "head", "head:99999", ""])
def test_a_malformed_address(address):
    with pytest.raises(ConfigurationError, match="use 'local', 'auto' or the head's HOST:PORT"):
        _cluster._check_reachable(address)


def test_an_address_where_nothing_listens():
    with pytest.raises(ConfigurationError, match=r"cannot connect to Ray at 127\.0\.0\.1"):
        run_one(is_right, sums(1), None, Settings(ray=f"127.0.0.1:{free_port()}"))


def test_a_local_cluster_starts_with_its_probes_off(monkeypatch):
    constants = _cluster.import_ray("ray._private.ray_constants")
    monkeypatch.setattr(constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    before = dict(os.environ)

    with _cluster._kept_on_this_machine():
        assert Path("~/ray_bootstrap_config.yaml").expanduser().read_text() == "{}"
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == os.environ[constants.ENABLE_RAY_CLUSTERS_ENV_VAR] == "0"
        assert not constants.ENABLE_RAY_CLUSTER
    assert dict(os.environ) == before


def test_work_that_cannot_be_placed_says_so(threads, on_ray):
    threads.places = 0
    with pytest.raises(ConfigurationError, match=r"could not place a worker in 0\.1 s: a worker needs 1 CPU"):
        run_one(is_right, sums(3), None, on_ray(ray_timeout=0.1))


def test_a_run_goes_on_with_the_workers_that_fit(threads, on_ray, monkeypatch):
    monkeypatch.setattr(_pool, "_STRAGGLER_SECONDS", 0.01)
    threads.places = 1
    result = run_one(lambda row: 1, sums(5), None, on_ray(ray_workers=3))

    assert (result.summary.scored, result.notes) == (5, ["Ray: 1 of 3 workers started."])


def test_a_slow_score_does_not_hold_up_the_rest(on_ray, tmp_path):
    def scorer(row):
        (tmp_path / row.input_metadata.row_id).touch()
        deadline = time.monotonic() + 20
        while row.input_metadata.row_id == "q0" and len(list(tmp_path.iterdir())) < 100:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return 1

    assert run_one(scorer, sums(150), None, on_ray(), max_concurrent_evaluations=200).summary.scored == 150


def test_a_lost_hub_is_replaced(model_server, threads, on_ray):
    def script(request):
        if len(model_server.requests) == 3:
            threads.hubs[0].kill()
        return "1"

    model_server.script = script
    result = run_one(lambda row: 1, sums(10), model_server, on_ray())

    assert (result.summary.scored, len(threads.hubs)) == (10, 2)


class DiesAtSetup(RolloutProcessor):
    def setup(self):
        threading.current_thread().worker.kill()


def test_workers_that_never_come_up_stop_the_run(on_ray):
    with pytest.raises(ConfigurationError, match="keep dying before they are ready"):
        run_one(is_right, sums(3), None, on_ray(), rollout_processor=DiesAtSetup())


def test_another_machine_gets_addresses_and_only_the_keys_of_these_models(monkeypatch):
    names = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AWS_SECRET_ACCESS_KEY", "EP_LLM_BASE_URL", "VLLM_BASE_URL"]
    for name in names:
        monkeypatch.setenv(name, "set-for-the-test")
    far, near = (Surroundings.here([{"model": "openai/m"}], same_machine=same).variables for same in (False, True))

    assert [name for name in names if name in far] == ["OPENAI_API_KEY", "EP_LLM_BASE_URL", "VLLM_BASE_URL"]
    assert set(names) <= near.keys()


def test_a_worker_takes_on_the_drivers_surroundings_but_not_its_store(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "evals")
    surroundings = Surroundings.here([], same_machine=False)
    monkeypatch.chdir("/")
    monkeypatch.setattr(sys, "path", [])
    monkeypatch.setattr(os, "environ", {})

    surroundings.adopt()

    assert (Path.cwd(), sys.path[0]) == (tmp_path, str(tmp_path / "evals"))
    assert os.environ["DISABLE_EP_SQLITE_LOG"] == os.environ["EP_DISABLE_AUTO_BROWSER"] == "1"


def test_a_stale_copy_of_a_helper_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (helper := tmp_path / "stale_helper.py").write_text("PASS_MARK = 1")
    import_file(helper)
    surroundings = Surroundings.here([], same_machine=False)
    surroundings.check_modules()
    helper.write_text("PASS_MARK = 2")

    with pytest.raises(ConfigurationError, match="module stale_helper differs"):
        surroundings.check_modules()
    del sys.modules["stale_helper"]
