"""The child process: the setup, the answer, and then the tests, which see only what they ask of the answer."""

import ast
import atexit
import builtins
import contextlib
import sys
import types
from collections.abc import Callable
from typing import Any

from ._instrument import Referee, instrument
from ._patches import ANSWER, Patches, forbid_looking_around

_TESTS, _SETUP = "<tests>", "<setup>"
_Report = Callable[..., None]
# Functions take their builtins from here, where the answer cannot replace them.
globals()["__builtins__"] = dict(vars(builtins))


def run(job: dict[str, Any], report: _Report, *, as_program: bool) -> None:
    """Ends with a last report. An error that it raises is not the answer's."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    play = _as_program(job, vars(main)) if as_program else _with_tests(job, vars(main), report)
    report("started")
    try:
        checked = play()
    except BaseException as error:  # noqa: BLE001 - sys.exit(0) is a failure too
        report("failed", _describe(error, job["tests"]))
    report("passed" if checked else "unchecked")


def _as_program(job: dict[str, Any], names: dict[str, Any]) -> Callable[[], bool]:
    exec(compile(job["setup"], _SETUP, "exec"), names)

    def play() -> bool:
        try:
            _load(job["blocks"], names)
        except SystemExit as leaving:
            if leaving.code not in (None, 0):
                raise
        # As Python would on its way out. Solutions that recurse deeply do their work on a thread.
        if threading := sys.modules.get("threading"):
            threading._shutdown()
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.__stdout__):
            with contextlib.suppress(AttributeError, ValueError):
                stream.flush()  # type: ignore[union-attr]
        names.clear()  # It may have opened its output as a file of its own.
        return True

    return play


def _load(blocks: list[str], names: dict[str, Any]) -> None:
    for block in blocks:
        exec(compile(block, ANSWER, "exec"), names)


def _with_tests(job: dict[str, Any], names: dict[str, Any], report: _Report) -> Callable[[], bool]:
    setup, tests = ast.parse(job["setup"]), ast.parse(job["tests"])
    imported = _import_all(tests) + _import_all(setup)
    if any(map(_is_async_test, ast.walk(tests))):
        imported.append(__import__("asyncio").__name__)
    modules = _modules_taken_for_granted(job["modules"])
    solution = sys.modules["solution"] = types.ModuleType("solution")
    referee = Referee(lambda cheat: report("failed", cheat))
    names.update(referee.hooks(), __name__="solution")
    exec(instrument(setup, _SETUP, counted=False), names)
    vars(solution).update({name: value for name, value in names.items() if not name.startswith("__")})
    names["__name__"] = "__main__"
    code = instrument(tests, _TESTS, counted=True)
    patches = Patches([*imported, *(module.__name__ for module in modules.values())], names, [setup, tests])
    referee.watch(patches)

    def play() -> bool:
        forbid_looking_around(referee.disqualify)
        _load(job["blocks"], vars(solution))
        referee.inspect()
        kept = {*job["protected"], *vars(builtins)} - {*job["subjects"]}
        offered = {name: value for name, value in vars(solution).items() if name not in kept and name[:2] != "__"}
        names.update({**offered, **modules})
        cases = _run_tests(code, names, job["entry_point"], vars(solution))
        referee.inspect()
        return bool(cases or referee.asserts)

    return play


def _is_async_test(node: ast.AST) -> bool:
    return isinstance(node, ast.AsyncFunctionDef) and node.name.startswith("test")


def _import_all(tree: ast.Module) -> list[str]:
    """Now, so that a missing package is not blamed on the code, and the code cannot put its own in their place."""
    imported = []
    for node in ast.walk(tree):
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        members = [alias.name for alias in node.names] if isinstance(node, ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom) and node.module:
            modules = [node.module]
        for module in (module for module in modules if module != "solution"):
            with contextlib.suppress(*([] if node in tree.body else [ImportError])):
                __import__(module, fromlist=members)
                imported.append(module)
    if unittest := sys.modules.get("unittest"):
        # It would exit the process. The cases are found and run without it.
        vars(unittest)["main"] = lambda *args, **kwargs: None
    return imported


def _modules_taken_for_granted(uses: dict[str, tuple[str, list[str]]]) -> dict[str, types.ModuleType]:
    """Tests often use `math.isclose` and leave `import math` to the answer."""
    found = {}
    for name, (module, attributes) in uses.items():
        with contextlib.suppress(ImportError):
            if all(hasattr(real := __import__(module), attribute) for attribute in attributes):
                found[name] = real
    return found


def _run_tests(tests: types.CodeType, names: dict[str, Any], entry_point: str | None, solution: dict[str, Any]) -> int:
    """The number of unittest cases that ran. The first failure is raised."""
    before, cases = dict(names), 0
    exec(tests, names)
    own = {name: value for name, value in names.items() if value is not before.get(name)}
    if entry_point and "check" in own:
        own["check"](eval(entry_point, solution))
    for name, value in own.items():
        if isinstance(value, type) and any(base.__name__ == "TestCase" for base in value.__mro__[1:]):
            cases += _run_unittest(value)
        elif isinstance(value, type) and name.startswith("Test") and value.__module__ == "__main__":
            for method in filter(lambda member: member.startswith("test"), dir(value)):
                _run_function(getattr(value(), method))
        elif name.startswith("test") and isinstance(value, types.FunctionType) and not value.__code__.co_argcount:
            _run_function(value)
    return cases


def _run_function(test: Any) -> None:
    if isinstance(outcome := test(), types.CoroutineType):
        import asyncio

        asyncio.run(outcome)


def _run_unittest(case_class: Any) -> int:
    import unittest

    # Unlike run(), debug() raises the first failure, and does not let a SkipTest from the code count as a pass.
    cases = unittest.TestLoader().loadTestsFromTestCase(case_class)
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
