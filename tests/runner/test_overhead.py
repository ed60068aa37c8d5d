"""What keeps a run quick must not leak into the user's process."""

import gc

from tests.support.evals import run_one, sums


def test_the_collector_runs_less_often_only_during_a_run():
    before = gc.get_threshold()

    result = run_one(lambda row: gc.get_threshold()[0], sums(1))

    assert result.summary.score > before[0]
    assert gc.get_threshold() == before


def test_pytest_does_not_rewrite_our_modules(pytestconfig):
    assert "eval_protocol" not in pytestconfig.pluginmanager.rewrite_hook._must_rewrite
