import sys
import textwrap

import pytest

HEADER = """\
import os, pytest
from eval_protocol import *
from eval_protocol.rollouts import BackoffConfig, ExceptionHandlerConfig

MODEL = {{"model": "openai/scripted", "base_url": {url!r}}}
ROWS = [
    EvaluationRow(messages=[Message(role="user", content=f"What is {{n}}+1?")], ground_truth=str(n + 1))
    for n in range(8)
]
QUICK = ExceptionHandlerConfig(backoff_config=BackoffConfig(base_delay=0.001))

def sums(**arguments):
    defaults = {{"input_rows": [ROWS], "completion_params": [MODEL], "exception_handler_config": QUICK}}
    return evaluation_test(**{{**defaults, **arguments}})

def right(row):
    return row.get_answer() == row.ground_truth
"""


@pytest.fixture
def project(pytester, model_server, monkeypatch):
    """A user's project. `write` gives it a test file with a few helpers; `run_here` runs pytest in this process."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p eval_protocol.pytest.plugin --strict-markers")
    monkeypatch.setenv("COLUMNS", "200")
    # pytester forgets the modules that a run imported, and our background loop and store must stay the same ones.
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", forget_test_modules)

    def write(body):
        return pytester.makepyfile(test_evals=HEADER.format(url=model_server.url) + textwrap.dedent(body))

    pytester.write, pytester.run_here = write, pytester.runpytest_inprocess
    yield pytester
    forget_test_modules(None)


def forget_test_modules(snapshot):
    for name in ("test_evals", "test_first_eval", "conftest"):
        sys.modules.pop(name, None)
