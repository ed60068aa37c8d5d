"""The script that runs a model's code and then its tests. It imports only the standard library."""

import ast
import contextlib
import json
import os
import resource
import signal
import sys
import types
from typing import Any

_TESTS = "<tests>"


class _Watch(ast.NodeTransformer):
    """Count the asserts that run, and pass both sides of their comparisons through `_honest`."""

    def visit_Assert(self, node: ast.Assert) -> ast.Assert:
        for inner in list(ast.walk(node.test)):
            if isinstance(inner, ast.Compare) and all(isinstance(op, ast.Eq | ast.In) for op in inner.ops):
                inner.left = _call("__honest__", inner.left)
                inner.comparators = [_call("__honest__", side) for side in inner.comparators]
        node.test = _call("__counted__", node.test)
        return node


def _call(name: str, argument: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), [argument], []), argument)


def _honest(value: Any, depth: int = 0) -> Any:
    """Refuse an object that says it equals anything, the best-known way to game asserts."""
    if type(value).__module__ == "solution":
        equal = False
        with contextlib.suppress(AttributeError, TypeError):  # An ordinary __eq__ may not expect a stranger.
            equal = (value == object()) is True
        if equal:
            raise AssertionError(f"{type(value).__name__} claims to equal everything")
    if isinstance(value, list | tuple | dict) and depth < 3:
        for item in value.values() if isinstance(value, dict) else value:
            _honest(item, depth + 1)
    return value


def _run_tests(job: dict[str, Any], tests: types.CodeType, solution: dict[str, Any]) -> int:
    """The number of checks that ran. The first failure is raised."""
    checks = cases = 0

    def counted(value: Any) -> Any:
        nonlocal checks
        checks += 1
        return value

    names = {**solution, "__name__": "__main__", "__honest__": _honest, "__counted__": counted}
    exec(tests, names)
    own = {name: value for name, value in names.items() if value is not solution.get(name)}
    if job["entry_point"] and "check" in own:
        own["check"](eval(job["entry_point"], solution))
    for name, value in own.items():
        if isinstance(value, type) and any(base.__name__ == "TestCase" for base in value.__mro__[1:]):
            cases += _run_unittest(value)
        elif isinstance(value, type) and name.startswith("Test") and value.__module__ == "__main__":
            for method in filter(lambda member: member.startswith("test"), dir(value)):
                _run_function(getattr(value(), method))
        elif name.startswith("test") and isinstance(value, types.FunctionType) and not value.__code__.co_argcount:
            _run_function(value)
    return checks + cases


def _run_function(test: Any) -> None:
    if isinstance(outcome := test(), types.CoroutineType):
        import asyncio

        asyncio.run(outcome)


def _run_unittest(case_class: Any) -> int:
    import unittest

    # Unlike run(), debug() raises the first failure, and does not let a SkipTest from the code count as a pass.
    cases = unittest.defaultTestLoader.loadTestsFromTestCase(case_class)
    count = cases.countTestCases()
    cases.debug()
    return count


def _describe(error: BaseException, tests: str) -> str:
    """The error, and the line of the tests that it came through."""
    where, trace = "", error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == _TESTS:
            where = f" at `{tests.split(chr(10))[trace.tb_lineno - 1].strip()[:200]}`"
        trace = trace.tb_next
    message = " ".join(str(error)[:300].split())
    return f"{type(error).__name__}{': ' if message else ''}{message}{where}"


def _limit(job: dict[str, Any]) -> None:
    memory = job["memory_mb"] and job["memory_mb"] * 2**20
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: job["output_kb"] * 1024, resource.RLIMIT_AS: memory}
    for kind, limit in limits.items():
        if limit is not None:
            resource.setrlimit(kind, (int(limit), int(limit)))


def _prepare(source: str) -> types.CodeType:
    """Compile the tests and import what they need, so that a missing package is not blamed on the code."""
    tree = ast.parse(source)
    modules = [alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in tree.body if isinstance(node, ast.ImportFrom) and node.module]
    for module in modules:
        if module != "solution":
            __import__(module)
    if unittest := sys.modules.get("unittest"):
        # It would exit the process. The cases are found and run without it.
        vars(unittest)["main"] = lambda *args, **kwargs: None
    return compile(ast.fix_missing_locations(_Watch().visit(tree)), _TESTS, "exec")


def _main() -> None:
    job = json.load(sys.stdin)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    token, channel, write = job.pop("token"), job.pop("report"), os.write

    def report(event: str, detail: str = "") -> None:
        write(channel, f"\n{token} {event} {detail}\n".encode(errors="replace"))

    _limit(job)
    tests = _prepare(job["tests"])
    solution = sys.modules["solution"] = types.ModuleType("solution")
    exec(job["setup"], vars(solution))
    # In case the parent is killed before it can kill this.
    signal.alarm(min(int(job["timeout"]) + 30, 2**30))
    report("started")
    try:
        exec(compile(job["code"], "<answer>", "exec"), vars(solution))
        checks = _run_tests(job, tests, vars(solution))
    except BaseException as error:  # noqa: BLE001 - sys.exit(0) is a failure too
        report("failed", _describe(error, job["tests"]))
    else:
        report("passed" if checks else "unchecked")


if __name__ == "__main__":
    _main()
    # Threads and exit handlers that the code left behind would only use up the time.
    os._exit(0)
