"""The real server, in its own process, followed by a real websocket client."""

import json
import socket
import subprocess
import sys
from collections import defaultdict

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from eval_protocol.models import EvaluationRow
from tests.server.support import Viewer, add_run, make_row, start_run, write

WRITER = """
import sys
from eval_protocol.dataset_logger import logger_for
from tests.server.support import make_row, start_run, write

store = logger_for().store
run = start_run(store, sys.argv[1])
for index in range(int(sys.argv[2])):
    write(store, make_row(run, index, None))
    if sys.argv[3] == "finish":
        write(store, make_row(run, index, 1))
print("written", flush=True)
sys.stdin.read()
"""


def follow(viewer, query="", **options):
    return connect(viewer.socket_url + query, proxy=None, max_size=None, **options)


def receive(connection):
    return json.loads(connection.recv(timeout=60))


def rollout_id(row):
    return row["execution_metadata"]["rollout_id"]


def start_writer(name, rows, ending):
    command = [sys.executable, "-c", WRITER, name, str(rows), ending]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_plain_client_gets_the_newest_rows_then_changes_and_resumes_from_its_cursor(db_path, store, monkeypatch):
    monkeypatch.setenv("EP_LOGS_INIT_LIMIT", "2")
    run = add_run(store, "run", [1, 1, 0])
    with Viewer(db_path, "--debug") as viewer:
        with follow(viewer) as connection:
            first = receive(connection)
            assert (first["type"], list(map(rollout_id, first["logs"]))) == ("initialize_logs", ["run-2-0", "run-1-0"])
            connection.send("input is ignored")
            write(store, make_row(run, 3, answer="half \ud83d a pair \0"))
            change = receive(connection)
            assert (change["type"], EvaluationRow.from_json(json.dumps(change["row"]))) == (
                "log",
                store.get_row("run-3-0"),
            )
            assert httpx.get(f"{viewer.url}/api/status", trust_env=False).json()["active_connections"] == 1
        viewer.stop()
        assert "starts with the newest 2 rows (limit 2)" in viewer.errors()
        assert "was sent 1 rows" in viewer.errors()

        write(store, *(make_row(run, index) for index in range(4, 450)))
        viewer.start()
        with follow(viewer, f"?cursor={change['cursor']}") as connection:
            assert [rollout_id(receive(connection)["row"]) for _ in range(446)] == [f"run-{i}-0" for i in range(4, 450)]


def test_a_viewer_follows_eight_writing_processes(viewer):
    with follow(viewer) as connection:
        receive(connection)
        writers = [start_writer(f"w{number}", 40, "finish") for number in range(8)]
        outcomes, cursors = defaultdict(list), []
        try:
            while sum("scored" in seen for seen in outcomes.values()) < 8 * 40:
                message = receive(connection)
                outcomes[rollout_id(message["row"])].append(EvaluationRow(**message["row"]).get_outcome())
                cursors.append(message["cursor"])
        finally:
            for writer in writers:
                writer.communicate()
    assert [writer.returncode for writer in writers] == [0] * 8
    assert cursors == sorted(set(cursors))
    assert all(seen in (["scored"], ["running", "scored"]) for seen in outcomes.values())


def test_rows_of_a_killed_run_arrive_as_aborted(viewer):
    with start_writer("doomed", 1, "hang") as writer:
        writer.stdout.readline()
        with follow(viewer) as connection:
            assert EvaluationRow(**receive(connection)["logs"][0]).get_outcome() == "running"
            writer.kill()
            writer.wait()
            assert EvaluationRow(**receive(connection)["row"]).get_outcome() == "aborted"
    assert httpx.get(f"{viewer.url}/api/runs/doomed", trust_env=False).json()["status"] == "aborted"


def test_a_stalled_client_holds_up_nobody_and_nothing_queues_for_it(viewer, store):
    run, versions = start_run(store), 60
    narrow = socket.socket()
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
    narrow.connect(("127.0.0.1", viewer.port))
    with follow(viewer, sock=narrow, max_queue=1) as stalled, follow(viewer) as quick:
        receive(stalled), receive(quick)
        for version in range(versions):
            write(store, make_row(run, 0, None, extra={"version": version, "padding": "x" * 500_000}))
            assert receive(quick)["row"]["execution_metadata"]["extra"]["version"] == version
        seen = []
        while versions - 1 not in seen:
            seen.append(receive(stalled)["row"]["execution_metadata"]["extra"]["version"])
    # It gets what was in the sockets' buffers, and then the row as it is now.
    assert len(seen) < versions / 2


def test_the_page_is_told_only_about_what_it_shows(viewer, store):
    shown, other = start_run(store, "shown"), start_run(store, "other")
    with follow(viewer, "?watch=true") as connection:
        ready = receive(connection)
        # Written between the page's reading and its subscribing.
        write(store, make_row(shown, 0))
        assert receive(connection)["topics"] == []
        topics = ["runs", "run:shown", "row:shown-0-0"]
        connection.send(json.dumps({"type": "subscribe", "topics": topics, "cursor": ready["cursor"]}))
        assert receive(connection)["topics"] == ["run:shown", "row:shown-0-0"]
        for action, told in [
            (lambda: write(store, make_row(other, 0)), []),
            (lambda: write(store, make_row(shown, 1)), ["run:shown"]),
            (lambda: write(store, make_row(shown, 0, repeat=1)), ["run:shown", "row:shown-0-0"]),
            (lambda: start_run(store, "third"), ["runs"]),
            (lambda: store.delete_experiment("shown"), topics),
        ]:
            action()
            assert receive(connection)["topics"] == told
        connection.send("nonsense")
        with pytest.raises(ConnectionClosed, match="1007"):
            receive(connection)


def test_clients_start_again_when_the_store_is_replaced(viewer, store, db_path):
    add_run(store, "old", [1] * 20)
    store.close()
    with follow(viewer) as connection:
        cursor = receive(connection)["cursor"]
        for file in (db_path.with_name("rollouts.db-wal"), db_path.with_name("rollouts.db-shm"), db_path):
            file.unlink()
        with pytest.raises(ConnectionClosed, match="1012"):
            receive(connection)
    add_run(SqliteEvaluationRowStore(db_path), "new", [1])
    with follow(viewer, f"?cursor={cursor}") as connection:
        assert list(map(rollout_id, receive(connection)["logs"])) == ["new-0-0"]
