import pytest
from fastapi.testclient import TestClient

from eval_protocol.dataset_logger import SqliteEvaluationRowStore
from eval_protocol.server._app import create_app
from tests.server.support import Viewer


@pytest.fixture
def store(db_path):
    store = SqliteEvaluationRowStore(db_path)
    yield store
    store.close()


@pytest.fixture
def client(db_path):
    with TestClient(create_app(db_path), base_url="http://localhost:8000") as client:
        yield client


@pytest.fixture
def get(client):
    """The JSON of an endpoint that must succeed."""

    def get(path, **params):
        response = client.get(f"/api/{path}", params=params)
        assert response.status_code == 200, response.text
        return response.json()

    return get


@pytest.fixture
def viewer(db_path):
    with Viewer(db_path) as viewer:
        yield viewer
    assert "Traceback" not in viewer.errors()
