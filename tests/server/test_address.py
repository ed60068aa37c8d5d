import json
import subprocess
import sys

import pytest

from eval_protocol.server._address import announced, running_viewer_url

URL = "http://127.0.0.1:8123"


def test_the_address_is_known_only_while_the_viewer_runs(db_path):
    assert running_viewer_url(db_path) is None
    with announced(db_path, URL):
        assert running_viewer_url(db_path) == URL
        assert running_viewer_url(db_path.with_name("other.db")) is None
    assert running_viewer_url(db_path) is None


def test_a_killed_viewer_is_not_reported(db_path):
    script = (
        f"import os; from eval_protocol.server._address import *\nwith announced({str(db_path)!r}, 'x'): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert db_path.with_name("rollouts.db.viewer").exists()
    assert running_viewer_url(db_path) is None


def test_a_viewer_that_stops_leaves_a_later_viewers_address(db_path):
    first = announced(db_path, "http://127.0.0.1:1")
    first.__enter__()
    with announced(db_path, URL):
        first.__exit__(None, None, None)
        assert running_viewer_url(db_path) == URL


@pytest.mark.parametrize("text", ["", "[]", "{}", json.dumps({"url": URL, "pid": 1, "host": "another machine"})])
def test_an_unusable_note_means_no_viewer(db_path, text):
    db_path.with_name("rollouts.db.viewer").write_text(text)
    assert running_viewer_url(db_path) is None


def test_asking_for_the_address_imports_no_web_framework():
    script = "import sys, eval_protocol.server; assert not {'fastapi', 'uvicorn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
