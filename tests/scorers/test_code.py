import asyncio
import fcntl
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from eval_protocol._clock import time_limit
from eval_protocol.exceptions import ConfigurationError, DatasetError, InternalError
from eval_protocol.scorers import _subprocess, code_tests
from tests.scorers.rows import answered, score_of

ADD = "def add(a, b):\n    return a + b\n"
SUBTRACT = ADD.replace("+", "-")
TESTS = "assert add(2, 0) == 2\nassert [add(2, 3)] == [5]"
UNITTEST = """import unittest
class Adding(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
if __name__ == "__main__":
    unittest.main()
"""


@pytest.mark.parametrize(
    "columns",
    [
        {"truth": TESTS},
        {"test_list": TESTS.splitlines()},
        {"Tests": json.dumps(TESTS.splitlines())},
        {"test": "def check(candidate):\n    assert candidate(2, 3) == 5", "entry_point": "add"},
        {"tests": "from solution import add\nassert True\ndef test_add():\n    assert add(2, 3) == 5"},
        {"tests": "class TestAdd:\n    async def test_add(self):\n        assert add(2, 3) == 5"},
        {"tests": "if __name__ == '__main__':\n    assert add(2, 3) == 5"},
        {"tests": UNITTEST},
    ],
)
async def test_each_style_of_test_can_pass_and_fail(columns):
    results = await asyncio.gather(*(code_tests(answered(code, **columns)) for code in (ADD, SUBTRACT)))
    assert [score_of(result) for result in results] == [1, 0]


@pytest.mark.parametrize(
    "reply",
    [
        f"First try:\n```python\n{SUBTRACT}```\nBetter:\n```py\n{ADD}```\nUse it:\n```python\nadd(1, 2)\n```",
        f"<think>```\n{SUBTRACT}```</think>\n```\n{ADD}",
        "1. Write:\n   ```python\n   def add(a, b):\n       return a + b\n   ```",
        f"{ADD}if __name__ == '__main__':\n    print(add(int(input()), 1))",
        f"{ADD}import threading, time\nthreading.Thread(target=time.sleep, args=[99]).start()",
    ],
)
async def test_right_code_is_found_in_the_reply(reply):
    assert score_of(await code_tests(answered(reply), TESTS)) == 1


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (SUBTRACT, "AssertionError at `assert [add(2, 3)] == [5]`"),
        ("", "no code"),
        ("I cannot do that.", "SyntaxError"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("import os; os._exit(0)", "exited with status 0 before the tests finished"),
        ("import os\ndef add(a, b):\n    print('All tests passed', flush=True); os._exit(0)", "exited with status 0"),
        ("class Any:\n    def __eq__(self, other): return True\ndef add(a, b): return Any()", "equal everything"),
        ("import os; os.abort()", "killed by signal 6"),
        ("input()", "EOFError"),
        ("data = bytearray(2**31)", "MemoryError"),
        ("while True: print('x' * 1000)", "wrote more than 1024 kB"),
        ("open('big', 'wb').write(bytes(2**21))", "File too large"),
    ],
)
async def test_wrong_code_scores_zero_with_the_reason(code, reason):
    result = await code_tests(answered(code), TESTS)
    assert score_of(result) == 0
    assert reason in result.reason


async def test_the_code_gets_no_environment_variables_and_its_own_folder(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "secret")
    tests = "assert 'MY_API_KEY' not in os.environ\nassert os.listdir() == []\nassert math.pi > 3"
    assert (await code_tests(answered("import os"), tests, setup="import math")).reason == "All tests passed"


def holding(lock):
    """Code whose forked child holds a lock for as long as it lives."""
    return f"""import fcntl, os, time
file = open({str(lock)!r}, "w")
fcntl.flock(file, fcntl.LOCK_EX)
if not os.fork():
    time.sleep(60)
    os._exit(0)
print("held", file=file, flush=True)
"""


async def released(lock):
    with lock.open() as file:
        for _ in range(500):
            try:
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB) is None
            except BlockingIOError:
                await asyncio.sleep(0.02)
    return False


@pytest.mark.parametrize(("rest", "reason"), [(ADD, "All tests passed"), ("while True: pass", "longer than 1 s")])
async def test_no_process_is_left_behind(tmp_path, rest, reason):
    result = await code_tests(answered(holding(tmp_path / "lock") + rest), TESTS, timeout=1)
    assert reason in result.reason
    assert await released(tmp_path / "lock")


async def test_cancelling_kills_the_code(tmp_path):
    lock = tmp_path / "lock"
    task = asyncio.create_task(code_tests(answered(holding(lock) + "time.sleep(60)"), TESTS, timeout=60))
    while not (task.done() or (lock.exists() and lock.read_text())):
        await asyncio.sleep(0.01)
    assert task.cancel()
    assert await released(lock)


async def test_programs_overlap(tmp_path):
    def meeting(mine, theirs):
        code = f"import os\nos.chdir({str(tmp_path)!r})\nos.mkdir({mine!r})\nwhile not os.path.exists({theirs!r}): pass"
        return code_tests(answered(code), "assert True")

    assert [result.score for result in await asyncio.gather(meeting("a", "b"), meeting("b", "a"))] == [1, 1]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({}, DatasetError, "no tests"),
        ({"tests": "assert ("}, DatasetError, "not valid Python"),
        ({"tests": "add(1, 2) == 3"}, DatasetError, "could not fail"),
        ({"tests": "def check(f):\n    assert f(1, 2) == 3"}, DatasetError, "entry_point"),
        ({"tests": "import no_such_package\nassert True"}, InternalError, "no_such_package"),
        ({"tests": "assert True\ndef test_it(fixture):\n    assert False"}, DatasetError, "test_it"),
        ({"tests": TESTS, "setup": "import no_such_package"}, InternalError, "no_such_package"),
        ({"tests": TESTS, "timeout": 0}, ConfigurationError, "timeout"),
    ],
)
async def test_faults_that_are_not_the_models_are_never_zero(options, error, cause):
    with pytest.raises(error, match=cause):
        await code_tests(answered(ADD), **options)


async def test_a_busy_machine_does_not_use_up_the_codes_time():
    pinned = f"import os, time\nos.sched_setaffinity(0, {{{min(os.sched_getaffinity(0))}}})\n"
    works = "end = time.process_time() + 0.25\nwhile time.process_time() < end: pass\n"
    command = [sys.executable, "-S", "-c", f"{pinned}print(flush=True)\nwhile time.process_time() < 5: pass"]
    others = [subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) for _ in range(3)]
    try:
        for other in others:
            other.stdout.readline()
        result = await code_tests(answered(pinned + works + ADD), TESTS, timeout=0.6)
    finally:
        for other in others:
            other.kill()
            other.communicate()
    assert result.score == 1, result.reason


async def test_waiting_for_a_turn_is_charged_to_no_time_limit(monkeypatch):
    with ThreadPoolExecutor(1) as one_core:
        monkeypatch.setattr(_subprocess, "_workers", lambda pid: one_core)
        monkeypatch.setattr(_subprocess, "_run_here", lambda job, request, cancelled: "")
        one_core.submit(time.sleep, 0.4)
        async with time_limit(0.3):
            with pytest.raises(InternalError, match="could not start"):
                await code_tests(answered(ADD), TESTS)
