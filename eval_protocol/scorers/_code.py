"""Python code against tests."""

import ast
import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from eval_protocol.exceptions import ConfigurationError, DatasetError
from eval_protocol.models import EvaluateResult, EvaluationRow
from eval_protocol.scorers._reading import answer_of, fenced_blocks, info_of, is_missing, right, strict_json, wrong

if TYPE_CHECKING:
    from eval_protocol.sandboxes import Sandbox

_TEST_COLUMNS = ("tests", "test", "test_list")


async def code_tests(
    row: EvaluationRow,
    tests: str | Sequence[str] | Sequence[Mapping[str, str]] | Mapping[str, Sequence[str]] | None = None,
    *,
    setup: str = "",
    entry_point: str | None = None,
    timeout: float = 10.0,
    memory_mb: int | None = 1024,
    output_kb: int = 1024,
    sandbox: "Sandbox | None" = None,
) -> EvaluateResult:
    """1 when the answer's code passes every test. Without a `sandbox`, it runs as you, in a subprocess with limits.

    `tests` is Python: asserts, `test_*` functions, TestCase classes, or a `check(candidate)` for `entry_point`. For a
    program, it is a list of `{"input": ..., "output": ...}`. It defaults to the row's column tests, test or test_list,
    or else its ground truth. `setup` runs before the code.
    """
    if os.name != "posix":
        raise ConfigurationError("scorers.code_tests needs the process limits of Linux or macOS. On Windows, use WSL.")
    from eval_protocol.sandboxes import Sandbox
    from eval_protocol.scorers._names import Wanted, blocks_for, wanted_by
    from eval_protocol.scorers._subprocess import Job, run_job

    for name, limit in {"timeout": timeout, "memory_mb": memory_mb, "output_kb": output_kb}.items():
        if limit is not None and not limit > 0:
            raise ConfigurationError(f"{name} is {limit!r}; use a number above 0.")
    if not isinstance(sandbox, Sandbox | None):
        raise ConfigurationError(f'sandbox is {sandbox!r:.80}; give one such as Sandbox(backend="bubblewrap").')
    info = info_of(row)
    given = _decoded(next((info[n] for n in _TEST_COLUMNS if n in info), row.ground_truth) if tests is None else tests)
    cases = _input_output_pairs(given)
    source = "" if cases else _checked_tests(given)
    entry_point = entry_point or info.get("entry_point")
    answer = answer_of(row)
    wanted = Wanted() if cases else wanted_by(source, setup, entry_point, answer)
    written = [body for language, body in fenced_blocks(answer) if language in ("", "python", "python3", "py")]
    blocks = blocks_for(None if cases else wanted.subjects, written or [answer])
    if not "".join(blocks).strip():
        return wrong("The answer has no code")
    job = Job(
        setup=setup,
        blocks=blocks,
        tests=source,
        inputs=[stdin for stdin, _ in cases],
        entry_point=entry_point,
        timeout=timeout,
        memory_mb=memory_mb,
        output_kb=output_kb,
        **vars(wanted),
    )
    failure = await run_job(job, [stdout for _, stdout in cases], sandbox and await sandbox.for_row(row))
    return wrong(failure) if failure else right("All tests passed")


def _decoded(tests: Any) -> Any:
    if isinstance(tests, str) and re.match(r'\s*[\[{]\s*["{]', tests):  # JSON in a table's cell.
        with contextlib.suppress(ValueError):
            return strict_json(tests)
    return tests


def _input_output_pairs(tests: Any) -> list[tuple[str, str]]:
    """Empty for tests that are Python."""
    if isinstance(tests, Mapping):
        inputs, outputs = tests.get("inputs"), tests.get("outputs")
        if tests.get("fn_name") or not (isinstance(inputs, list) and isinstance(outputs, list)):
            raise DatasetError(f"Tests by stdin need the lists inputs and outputs, and no fn_name: {tests!r:.80}")
        if len(inputs) != len(outputs):
            raise DatasetError(f"The tests have {len(inputs)} inputs and {len(outputs)} outputs.")
        tests = [{"input": stdin, "output": stdout} for stdin, stdout in zip(inputs, outputs, strict=True)]
    if not (isinstance(tests, list | tuple) and any(isinstance(test, Mapping) for test in tests)):
        return []
    for test in tests:
        if not (isinstance(test, Mapping) and all(isinstance(test.get(side), str) for side in ("input", "output"))):
            raise DatasetError(f"A test by stdin needs the texts input and output: {test!r:.80}")
        if test.get("testtype", "stdin") != "stdin":
            raise DatasetError(f"Tests of the type {test['testtype']!r} are not run. Write them as asserts.")
    return [(test["input"], test["output"]) for test in tests]


def _checked_tests(tests: Any) -> str:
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
