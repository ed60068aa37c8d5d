"""Python code against tests."""

import ast
import contextlib
import re
from collections.abc import Sequence
from typing import Any

from eval_protocol.exceptions import ConfigurationError, DatasetError
from eval_protocol.models import EvaluateResult, EvaluationRow
from eval_protocol.scorers._reading import answer_of, fenced_blocks, info_of, is_missing, right, strict_json, wrong

_TEST_COLUMNS = ("tests", "test", "test_list")


async def code_tests(
    row: EvaluationRow,
    tests: str | Sequence[str] | None = None,
    *,
    setup: str = "",
    entry_point: str | None = None,
    timeout: float = 10.0,
    memory_mb: int | None = 1024,
    output_kb: int = 1024,
) -> EvaluateResult:
    """1 when the answer's code passes every test, in a subprocess with limits. That is not a security sandbox.

    `tests` is Python: asserts, `test_*` functions, TestCase classes, or a `check(candidate)` for `entry_point`. It
    defaults to the row's column tests, test or test_list, or else its ground truth. `setup` runs before the code.
    """
    from eval_protocol.scorers._subprocess import Job, run_job

    for name, limit in {"timeout": timeout, "memory_mb": memory_mb, "output_kb": output_kb}.items():
        if limit is not None and not limit > 0:
            raise ConfigurationError(f"{name} is {limit!r}; use a number above 0.")
    info = info_of(row)
    if tests is None:
        tests = next((info[name] for name in _TEST_COLUMNS if name in info), row.ground_truth)
    source = _checked_tests(tests)
    entry_point = entry_point or info.get("entry_point")
    code = _code_in(answer_of(row), entry_point)
    if not code.strip():
        return wrong("The answer has no code")
    failure = await run_job(Job(setup, code, source, entry_point, timeout, memory_mb, output_kb))
    return wrong(failure) if failure else right("All tests passed")


def _checked_tests(tests: Any) -> str:
    if isinstance(tests, str) and re.match(r'\s*\[\s*"', tests):  # A list in a table's cell.
        with contextlib.suppress(ValueError):
            tests = strict_json(tests)
    if isinstance(tests, list | tuple) and all(isinstance(test, str) for test in tests):
        tests = "\n".join(tests)
    if not isinstance(tests, str) or is_missing(tests):
        raise DatasetError("The row has no tests. Pass tests= Python source, or add a column named tests.")
    try:
        tree = ast.parse(tests)
    except (SyntaxError, ValueError) as error:
        raise DatasetError(f"The tests are not valid Python: {error}.") from None
    if not any(isinstance(node, ast.Assert) for node in ast.walk(tree)) and "TestCase" not in tests:
        raise DatasetError("The tests have no assert, so they could not fail.")
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for function in (node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)):
        if function.name.startswith("test") and function.args.args and function.name not in used:
            raise DatasetError(f"{function.name} takes arguments, so it would never run. There are no fixtures here.")
    return tests


def _code_in(answer: str, entry_point: str | None) -> str:
    """The last block that defines something, since replies often end with an example of its use."""
    blocks = [body for language, body in fenced_blocks(answer) if language in ("", "python", "python3", "py")]
    for name in filter(None, [entry_point and re.escape(entry_point), r"\w+"]):
        if defining := [
            body for body in blocks if re.search(rf"^(?:async def|def|class) {name}\b", body, re.MULTILINE)
        ]:
            return defining[-1]
    return blocks[-1] if blocks else answer
