"""The pytest plugin. It loads in every test run of a project, so the real work is imported when an eval turns up."""

import inspect
import os
from collections.abc import Generator
from typing import Any

import pytest

from eval_protocol.pytest import _flags

__all__: list[str] = []

_RESULTS = "ep_results"
_results_key = pytest.StashKey[list[str]]()
_terminal_key = pytest.StashKey[Any]()


def _is_eval(function: object) -> bool:
    function = function.__func__ if inspect.ismethod(function) else function
    return inspect.isfunction(function) and hasattr(function, "__ep_params__")


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    _flags.add_flags(parser)
    # pytest rewrites the asserts of any package that has a plugin. Where it cannot cache the result, as in most
    # containers, that would compile all of ours again in every run. It has no public way to opt out.
    getattr(pluginmanager.rewrite_hook, "_must_rewrite", set()).discard("eval_protocol")


def pytest_configure(config: pytest.Config) -> None:
    try:
        _flags.active_overrides.append(_flags.parse_flags(config))
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None
    config.add_cleanup(_flags.forget_overrides)
    config.addinivalue_line("markers", "evaluation: an @evaluation_test; -m 'not evaluation' leaves them out")
    if not config.pluginmanager.hasplugin("asyncio"):
        config.addinivalue_line("markers", "asyncio: evals need no such mark, but may carry it")
    config.pluginmanager.register(_Collector(config))


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Module | pytest.Class, obj: Any) -> None:
    if _is_eval(obj):
        from eval_protocol.pytest._collection import adapt

        adapt(collector, obj)


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _is_eval(metafunc.function):
        from eval_protocol.pytest._collection import parametrize

        parametrize(metafunc)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for flag in filter(config.getoption, ("--ep-rescore", "--ep-failed")):
        from eval_protocol.pytest._collection import keep_stored_case

        keep_stored_case(config, items, flag)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    """Stand a synchronous function in for the eval, so that no async plugin is needed, and none interferes."""
    if "ep_case" not in pyfuncitem.funcargs:
        return (yield)
    from eval_protocol.pytest._running import run_item

    original = pyfuncitem.obj
    results = pyfuncitem.stash[_results_key] = []
    terminal = pyfuncitem.config.stash.get(_terminal_key, None)
    pyfuncitem.obj = lambda **_: run_item(pyfuncitem, original, terminal, results)
    try:
        return (yield)
    finally:
        pyfuncitem.obj = original


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if call.when == "call" and _results_key in item.stash:
        # xdist carries a report's plain attributes to the controller.
        vars(report)[_RESULTS] = [item.session.items.index(item), item.stash[_results_key]]
        del item.stash[_results_key]
    return report


class _Collector:
    """Gathers the results where the terminal is, which under xdist is not where the evals ran."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: list[tuple[int, list[str]]] = []
        self._closing: Any = None
        self._nothing_ran = ""

    def pytest_sessionstart(self) -> None:
        # While a test runs, pytest has redirected the descriptor, so live progress needs a copy of it.
        if os.isatty(1) and not hasattr(self._config, "workerinput"):
            terminal = self._config.stash[_terminal_key] = open(os.dup(1), "w")  # noqa: SIM115
            self._config.add_cleanup(terminal.close)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if _RESULTS in vars(report):
            self._results.append(tuple(vars(report)[_RESULTS]))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # A test that Ctrl-C cut short has no report.
        cut_short = [item.stash[_results_key] for item in getattr(session, "items", ()) if _results_key in item.stash]
        texts = [text for batch in [batch for _, batch in sorted(self._results)] + cut_short for text in batch]
        if texts and not hasattr(self._config, "workerinput"):
            from eval_protocol.pytest._closing import Closing

            self._closing = Closing(session, texts)
        elif not (session.exitstatus or hasattr(self._config, "workerinput") or self._config.getoption("collectonly")):
            self._explain_skips(session)

    def _explain_skips(self, session: pytest.Session) -> None:
        """An eval without the chosen row is skipped, so a mistyped id would pass in silence."""
        if (row_id := self._config.getoption("--ep-row")) is not None:
            self._nothing_ran = f"Error: no eval has a row with the id {row_id!r}. `ep show --json` lists a run's ids."
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif run := self._config.getoption("--ep-failed"):
            self._nothing_ran = f"--ep-failed {run}: no row was run."

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._closing is not None:
            self._closing.print(terminalreporter)
        elif self._nothing_ran:
            terminalreporter.line(self._nothing_ran)
