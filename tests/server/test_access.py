import re
import signal
import socket

import httpx
import pytest
from click.testing import CliRunner
from fastapi.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from eval_protocol.cli import main
from eval_protocol.server._address import running_viewer_url
from eval_protocol.server._app import create_app
from eval_protocol.server._serve import token_for, url_of
from tests.server.support import Viewer

TOKEN = "a-token-that-is-long-enough"
SOCKET = "ws://localhost:8000/ws"


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({}, True),
        ({"Origin": "http://localhost:8000"}, True),
        ({"Host": "[::1]:9000", "Origin": "http://[::1]:9000"}, True),
        ({"Host": "127.0.0.1"}, True),
        ({"Origin": "https://other.example"}, False),
        ({"Origin": "http://localhost:3000"}, False),
        ({"Origin": "null"}, False),
        ({"Host": "other.example:8000", "Origin": "http://other.example:8000"}, False),
        ({"Host": "localhost.other.example"}, False),
        ({"Host": "127.0.0.1:80@other.example"}, False),
    ],
)
def test_only_this_machines_own_pages_and_scripts_get_in(client, headers, allowed):
    for path in ("/", "/api/runs"):
        assert client.get(path, headers=headers).status_code == (200 if allowed else 403)
    try:
        with client.websocket_connect(SOCKET, headers=dict(headers)) as connection:
            heard = connection.receive_json()["type"]
    except WebSocketDisconnect:
        heard = None
    assert heard == ("initialize_logs" if allowed else None)


def test_a_token_is_asked_of_everything_and_moves_into_a_cookie(db_path):
    with TestClient(create_app(db_path, token=TOKEN), base_url="http://lab.example:8000") as client:
        for path in ("/", "/openapi.json", "/api/runs", "/api/runs?token=wrong", "/api/runs?token=é"):
            assert client.get(path).status_code == 401
        with pytest.raises(WebSocketDisconnect), client.websocket_connect("/ws"):
            pass
        with client.websocket_connect(f"/ws?token={TOKEN}") as connection:
            assert connection.receive_json()["logs"] == []
        assert client.get("/api/rows", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
        assert client.get(f"/api/rows?token={TOKEN}").status_code == 200

        entered = client.get(f"/table?token={TOKEN}&q=x")
        assert (entered.status_code, entered.url) == (200, "http://lab.example:8000/table?q=x")
        assert client.get(f"/runs/a%2Fb?token={TOKEN}").url == "http://lab.example:8000/runs/a%2Fb"
        assert "HttpOnly" in entered.history[0].headers["set-cookie"]
        assert client.get("/api/runs").status_code == 200
        assert client.get("/api/runs", headers={"Origin": "http://lab.example:9000"}).status_code == 403


def test_any_address_but_loopback_gets_a_token(monkeypatch):
    monkeypatch.delenv("EP_LOGS_TOKEN", raising=False)
    assert [token_for(host, None) for host in ("127.0.0.1", "localhost", "::1")] == [None] * 3
    assert len({token_for(host, None) for host in ("0.0.0.0", "::", "", "192.0.2.1", "lab")} - {None}) == 5
    monkeypatch.setenv("EP_LOGS_TOKEN", TOKEN)
    assert token_for("127.0.0.1", None) == TOKEN
    assert (url_of("::1", 80), url_of("0.0.0.0", 80)) == ("http://[::1]:80", f"http://{socket.gethostname()}:80")


def test_every_view_is_the_built_page_which_loads_only_its_own_files(client):
    for path in ("/", "/table", "/pivot", "/runs/x", "/rows/x", "/compare", "/compare/a/b"):
        page = client.get(path)
        assert (page.status_code, '<div id="root">' in page.text) == (200, True)
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    files = re.findall(r'(?:src|href)="([^"]+)"', page.text)
    assert len(files) >= 3
    assert all(name.startswith("/assets/") and client.get(name).status_code == 200 for name in files)
    assert [client.get(path).status_code for path in ("/docs", "/redoc", "/assets/%2e%2e/%2e%2e/_app.py")] == [404] * 3


def test_the_api_describes_itself(client, get, db_path):
    assert {"/api/runs", "/api/rows", "/api/pivot", "/api/status"} <= client.get("/openapi.json").json()["paths"].keys()
    status = get("status")
    assert (status["status"], status["active_connections"], status["watch_paths"]) == ("ok", 0, [])
    assert status["db_path"] == str(db_path)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_ep_logs_announces_itself_without_its_token_and_stops_cleanly(db_path, how):
    with Viewer(db_path, "--token", TOKEN) as viewer:
        assert viewer.link == f"{viewer.url}/?token={TOKEN}"
        assert running_viewer_url(db_path) == viewer.url
        assert httpx.get(viewer.url, trust_env=False).status_code == 401
        again = CliRunner().invoke(main, ["logs", "--port", str(viewer.port)])
        assert f"already being served at {viewer.url}" in again.output
        viewer.stop(how)
    assert viewer.errors() == ""
    assert not db_path.with_name("rollouts.db.viewer").exists()


def test_ep_logs_says_why_it_cannot_start(db_path):
    def complaint(*arguments, **env):
        result = CliRunner().invoke(main, ["logs", "--port", "0", *arguments], env=env)
        assert result.exit_code == 1
        return result.output

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another with --port" in complaint("--port", str(taken.getsockname()[1]))
    assert "at least 16" in complaint("--token", "short")
    assert "EP_LOGS_INIT_LIMIT is 'many'" in complaint(EP_LOGS_INIT_LIMIT="many")
    db_path.write_text("not a database, and long enough for SQLite to notice")
    assert "is not a database" in complaint()


def test_serve_logs_has_the_import_path_of_eval_protocol_0_3():
    from eval_protocol.server import _serve
    from eval_protocol.utils.logs_server import serve_logs

    assert serve_logs is _serve.serve_logs
