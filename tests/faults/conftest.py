import pytest

from tests.faults import runs
from tests.support.model_server import ModelServer


@pytest.fixture
def server():
    with ModelServer(runs.reply) as server:
        yield server


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    with ModelServer(runs.reply) as server:
        status, output = runs.finish(runs.start(folder, server))
    assert status == 0, output
    results = runs.results(folder)
    assert (len(results["rows"]), results["summary"]["agg_score"]) == (80, pytest.approx(0.65))
    return results
