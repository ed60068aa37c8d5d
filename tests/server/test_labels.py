import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from fastapi.testclient import TestClient

from eval_protocol._results import agreement_report
from eval_protocol.cli import main
from eval_protocol.dataset_logger import labels_of
from eval_protocol.server import _serve
from eval_protocol.server._app import create_app
from tests.server.support import add_run, finish_run, make_row, start_run, write

TOKEN = "a-token-that-is-long-enough"
ROW = "/api/labels/run-0-0"


def test_a_label_is_set_changed_and_removed_and_the_score_stays(client, get, store):
    add_run(store, "run", [1.0, 0.0])
    first = client.put(ROW, json={"passed": False, "note": "<b>é</b>", "drawn_at_random": True}).json()["label"]
    assert get("labels/run-0-0") == {"label": first, "read_only": None}
    assert (first["passed"], first["note"], first["source"]) == (False, "<b>é</b>", "viewer")

    second = client.put(ROW, json={"passed": True, "replaces": first["labelled_at"]}).json()["label"]
    assert (second["passed"], second["drawn_at_random"]) == (True, True)
    client.put("/api/labels/run-1-0", json={"passed": True})
    assert get("runs/run/labels/count") == {"labelled": 2, "drawn_at_random": 1}

    client.put(ROW, json={"passed": None, "replaces": second["labelled_at"]})
    assert list(labels_of(store, "run")) == ["run-1-0"]
    assert [row["score"] for row in get("rows", run="run")["rows"]] == [1, 0]


def test_of_writers_that_have_not_seen_each_other_one_wins_and_the_rest_are_told(client, store):
    add_run(store, "run", [1.0])
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda n: client.put(ROW, json={"passed": True, "note": f"n{n}"}), range(6)))
    assert Counter(answer.status_code for answer in answers) == {200: 1, 409: 5}
    assert all(labels_of(store, "run")["run-0-0"].note in answer.text for answer in answers)


def test_what_cannot_be_a_label_is_refused(client, store):
    run = start_run(store)
    write(store, make_row(run, 0), make_row(run, 1, None))
    for body in ({}, {"passed": "no"}, {"passed": True, "notes": "x"}, {"passed": True, "note": "x" * 10_001}):
        assert client.put(ROW, json=body).status_code == 422
    assert client.put("/api/labels/run-1-0", json={"passed": True}).status_code == 409
    assert client.put("/api/labels/absent", json={"passed": True}).status_code == 404
    assert labels_of(store, "run") == {}


def test_no_other_page_can_write(client, store):
    add_run(store, "run", [1.0])
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example:8000", "Origin": "http://other.example:8000"},
    ):
        assert client.put(ROW, json={"passed": True}, headers=headers).status_code == 403
    for headers in ({}, {"Content-Type": "text/plain"}):
        assert client.put(ROW, content='{"passed": true}', headers=headers).status_code == 415
    assert client.post(ROW, json={"passed": True}).status_code == 405
    assert labels_of(store, "run") == {}


@pytest.mark.parametrize(
    ("host", "options", "status"),
    [
        ("localhost", {}, 200),
        ("proxy.example", {}, 403),
        ("localhost", {"open_to_others": True}, 403),
        ("lab.example", {"open_to_others": True, "allow_labels": True}, 200),
    ],
)
def test_a_write_needs_the_token_and_other_machines_need_leave(db_path, store, host, options, status):
    add_run(store, "run", [1.0])
    with TestClient(create_app(db_path, token=TOKEN, **options), base_url=f"http://{host}:8000") as client:
        assert client.put(ROW, json={"passed": True}).status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert client.put(ROW, json={"passed": True}).status_code == status
        assert ("--allow-labels" in client.get(ROW).text) == (status == 403)
    assert len(labels_of(store, "run")) == (status == 200)


@pytest.mark.parametrize(("flags", "allowed"), [([], False), (["--allow-labels"], True)])
def test_ep_logs_is_read_only_on_an_address_that_is_not_loopback(db_path, monkeypatch, flags, allowed):
    apps, listen = [], _serve._listen
    monkeypatch.setattr(_serve, "_listen", lambda host, *rest: listen("127.0.0.1", *rest))
    monkeypatch.setattr(_serve.uvicorn.Server, "run", lambda server, sockets: apps.append(server.config.app))
    arguments = ["logs", "--db", str(db_path), "--port", "0", "--host", "0.0.0.0", "--token", TOKEN, *flags]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    with TestClient(apps[0], base_url="http://localhost") as client:
        assert (client.get(ROW, params={"token": TOKEN}).json()["read_only"] is None) == allowed


def test_the_queue_draws_each_scored_row_once_in_random_order_and_says_nothing_of_its_score(client, get, store):
    run = start_run(store)
    rows = [make_row(run, index, 0.8125, reason="Verdict") for index in range(14)]
    for row in rows:
        row.messages[-1].control_plane_step = {"step": 0, "reward": 0.8125, "info": {"why": "Verdict"}}
    finish_run(store, run, [*rows, make_row(run, 14, "Timed out")])
    client.put(ROW, json={"passed": True})
    order = []
    while row := (draw := get("runs/run/draw"))["row"]:
        assert (draw["at_random"], row["expected"]) == (True, "yes")
        assert "8125" not in json.dumps(draw)
        assert "Verdict" not in json.dumps(draw)
        seen = get(f"labels/{row['rollout_id']}")["label"] or {}
        change = {"passed": True, "drawn_at_random": True, "replaces": seen.get("labelled_at")}
        client.put(f"/api/labels/{row['rollout_id']}", json=change).raise_for_status()
        order.append(int(row["rollout_id"].split("-")[1]))
    assert order != sorted(order) == list(range(14))


def test_a_draw_from_a_run_that_is_going_is_not_called_random(client, get, store):
    run = start_run(store)
    write(store, make_row(run, 0), make_row(run, 1, None))
    draw = get("runs/run/draw")
    assert (draw["at_random"], draw["row"]["rollout_id"]) == (False, "run-0-0")
    client.put(ROW, json={"passed": True})
    assert get("runs/run/draw")["row"] is None


def test_labels_give_the_report_of_ep_agree_and_datasets(client, get, store):
    add_run(store, "run", [1.0, 0.6, 0.0, 1.0])
    assert client.get("/api/runs/run/agreement").status_code == 409
    assert "no labelled rows" in client.get("/api/runs/run/inputs?which=labelled").json()["detail"]
    for index, passed in enumerate([False, True]):
        client.put(f"/api/labels/run-{index}-0", json={"passed": passed})

    assert get("runs/run/agreement") == json.loads(agreement_report(store, "run").to_json())
    assert [get("runs/run/agreement", pass_at=at)["agreement"] for at in (0.5, 0.7)] == [0.5, 0]
    for which, numbers in {"failing": [0, 2], "labelled": [0, 1]}.items():
        lines = client.get("/api/runs/run/inputs", params={"which": which}).text.splitlines()
        asked = [[message["content"] for message in json.loads(line)["messages"]] for line in lines]
        assert asked == [[f"Question {number}?"] for number in numbers]
