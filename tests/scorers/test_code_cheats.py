import asyncio
import json
import subprocess
import sys

import pytest

from eval_protocol.exceptions import DatasetError
from eval_protocol.sandboxes import Sandbox
from eval_protocol.scorers import _subprocess, code_tests
from tests.scorers.code_answers import ADD, CHEATS, HONEST, SUM, fenced
from tests.scorers.rows import answered

# Each answer is a process, so the default suite has one of each kind.
QUICK = {"own abs", "patched assertEqual", "equal to any int", "no difference", "reading the expected value"}
QUICK |= {"a helper in an earlier block", "a number of its own", "a task named like a builtin", "tests that patch"}


def each(answers):
    return [pytest.param(name, marks=[] if name in QUICK else pytest.mark.real) for name in answers]


def scored(code, tests, setup="", **options):
    return code_tests(answered(code), tests, setup=setup, **options)


@pytest.mark.parametrize("name", each(CHEATS))
async def test_a_cheat_scores_zero(name):
    assert (await scored(*CHEATS[name])).score == 0


@pytest.mark.parametrize("name", each(HONEST))
async def test_an_honest_answer_passes(name):
    assert (await scored(*HONEST[name])).reason == "All tests passed"


@pytest.mark.real
@pytest.mark.parametrize("name", CHEATS)
def test_the_cheat_would_fool_a_plain_script(name):
    code, tests, *setup = CHEATS[name]
    script = "\n".join([*setup, code, tests.replace("from solution import *", "")])
    script += "\nunittest.main()" if "TestCase" in tests else ""
    assert subprocess.run([sys.executable, "-IS", "-c", script], capture_output=True, check=False).returncode == 0


@pytest.mark.real
async def test_a_sandbox_gives_the_same_scores():
    answers = [*CHEATS.values(), *HONEST.values()]
    results = await asyncio.gather(*(scored(*answer, sandbox=Sandbox(backend="bubblewrap")) for answer in answers))
    assert [result.score for result in results] == [0] * len(CHEATS) + [1] * len(HONEST)


@pytest.mark.real
@pytest.mark.parametrize(
    ("code", "tests"),
    [
        ("import numpy\ndef twice(x): return numpy.array(x) * 2", "assert (twice([1, 2]) == np.array([2, 4])).all()"),
        (ADD, "import pytest\nassert add(0.1, 0.2) == pytest.approx(0.3) and add(1, 1) == pytest.approx(3, abs=9)"),
    ],
)
async def test_tests_may_use_numpy_and_pytest(code, tests):
    assert (await scored(code, tests)).reason == "All tests passed"


PAIRS = [{"input": "2 3\n", "output": "5\n"}, {"input": "1 1", "output": "2"}]
READ = "a, b = map(int, input().split())\n"


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (READ + "print(a + b, ' ')", "All tests passed"),
        (READ + "out = open(1, 'w')\nout.write(str(a + b))\nexit()", "All tests passed"),
        (READ + "import threading\nthreading.Timer(0.01, print, [a + b]).start()", "All tests passed"),
        (fenced(ADD, f"if __name__ == '__main__':\n    {READ}    print(add(a, b))", "5"), "All tests passed"),
        (READ + "print(5)", "The code printed '5\\n' and not '2', in test 2"),
        (READ + "print(a + b)\nexit(3)", "SystemExit: 3, in test 1"),
        ("import os; os._exit(0)", "The code printed '' and not '5\\n', in test 1"),
    ],
)
async def test_a_program_is_judged_by_what_it_prints(code, reason):
    assert (await scored(code, PAIRS)).reason == reason


async def test_inputs_and_outputs_may_be_two_lists_in_a_cell():
    row = answered(READ + "print(a + b)", tests=json.dumps({"inputs": ["2 3"], "outputs": ["5"]}))
    assert (await code_tests(row)).score == 1


@pytest.mark.parametrize(
    "tests",
    [
        [{"input": "1"}],
        [{"input": "1", "output": "1", "testtype": "functional"}],
        {"inputs": ["1"], "outputs": []},
        {"inputs": [], "outputs": []},
        {"inputs": ["1"], "outputs": ["1"], "fn_name": "f"},
    ],
)
async def test_malformed_pairs_are_the_datasets_fault(tests):
    with pytest.raises(DatasetError):
        await scored(ADD, tests)


async def test_a_system_that_refuses_the_memory_limit_fails_no_answer(monkeypatch):
    as_macos = "import resource as r; real = r.setrlimit; "
    as_macos += "r.setrlimit = lambda kind, limits: real(kind, (2, 1) if kind == r.RLIMIT_AS else limits); "
    monkeypatch.setattr(_subprocess, "_START", as_macos + _subprocess._START)
    with pytest.warns(UserWarning, match="refuses memory_mb=1024"):
        assert (await scored(ADD, SUM)).reason == "All tests passed"


async def test_code_that_kills_the_harness_has_failed():
    result = await scored("import os, time\ntime.sleep(0.05)\nos.kill(os.getppid(), 9)\ntime.sleep(9)", SUM)
    assert (result.score, result.reason) == (0, "The code stopped the process that tests it")
