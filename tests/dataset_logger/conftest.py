from contextlib import closing

import pytest

from eval_protocol.dataset_logger import SqliteEvaluationRowStore


@pytest.fixture
def store(db_path):
    with closing(SqliteEvaluationRowStore(db_path)) as opened:
        yield opened


@pytest.fixture
def other_store(tmp_path):
    with closing(SqliteEvaluationRowStore(tmp_path / "other.db")) as opened:
        yield opened
