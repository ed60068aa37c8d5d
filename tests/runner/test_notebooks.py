"""Running an eval where a loop is running already, as in a notebook."""

import asyncio
import threading

import pytest

from eval_protocol.exceptions import ConfigurationError
from tests.support.evals import run_one, sums


async def test_the_scorer_keeps_the_main_thread_and_the_outer_loop_goes_on():
    outer = asyncio.current_task()
    result = run_one(lambda row: threading.current_thread() is threading.main_thread(), sums(2))
    assert result.summary.score == 1
    await asyncio.sleep(0)
    assert asyncio.current_task() is outer


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_python_without_the_private_functions_gets_advice(monkeypatch):
    monkeypatch.delattr(asyncio, "_leave_task")
    with pytest.raises(ConfigurationError, match="Await run_evaluation_async"):
        run_one(lambda row: 1, sums(1))
