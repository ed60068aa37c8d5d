"""A store that fails before or during a pytest run never gives a passing test with rows missing."""

import sqlite3
from contextlib import closing

import pytest

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from tests.dataset_logger.test_faults import with_mount
from tests.faults import runs


def assert_fails_with(process, message):
    status, output = runs.finish(process)
    assert (status, "1 failed" in output, message in " ".join(output.split())) == (1, True, True), output
    assert "Traceback" not in output


@pytest.fixture
def store(tmp_path):
    SqliteEvaluationRowStore(runs.store_path(tmp_path)).close()
    return runs.store_path(tmp_path)


def test_a_disk_that_fills_during_the_run(server, store, tmp_path):
    async def long_reply(request):
        return await runs.reply(request) + " and so on" * 2_000

    server.script = long_reply
    small_disk = with_mount('mount -t tmpfs -o size=1m tmpfs "$0"', store.parent)

    assert_fails_with(runs.start(tmp_path, server, prefix=small_disk), "disk is")
    assert server.requests
    assert not (tmp_path / "summary.json").exists()


def test_a_read_only_store_is_found_before_any_model_call(server, store, tmp_path):
    read_only = with_mount('mount --bind -o ro "$0" "$0"', store.parent)

    assert_fails_with(runs.start(tmp_path, server, prefix=read_only), "is read-only")
    assert not server.requests


@pytest.mark.parametrize("at_request", [40, 2 * runs.QUESTIONS * runs.RUNS], ids=["midway", "at the last reply"])
def test_a_store_that_gets_locked_fails_the_test_and_can_be_resumed(server, store, undisturbed, tmp_path, at_request):
    with closing(sqlite3.connect(store, check_same_thread=False)) as holder:

        def script(request):
            if len(server.requests) == at_request:
                holder.execute("BEGIN IMMEDIATE")
            return runs.reply(request)

        server.script = script
        assert_fails_with(runs.start(tmp_path, server, BUSY_SECONDS="0.2"), "locked by another process")
    server.script = runs.reply

    assert runs.finish(runs.start(tmp_path, server, "--ep-resume"))[0] == 0
    assert runs.results(tmp_path) == undisturbed
