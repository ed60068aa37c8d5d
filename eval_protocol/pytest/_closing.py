"""The end of a pytest run that had evals: the files that were asked for, the table, and where to look next."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from urllib.parse import quote

import pytest

from eval_protocol._reports import render_results, write_requested_files
from eval_protocol._text import one_line
from eval_protocol.dataset_logger import default_db_path, storage_is_enabled
from eval_protocol.exceptions import EvalProtocolError
from eval_protocol.pytest._flags import current_settings
from eval_protocol.runner import ExperimentResult
from eval_protocol.server import running_viewer_url


class Closing:
    def __init__(self, session: pytest.Session, results: Sequence[str]) -> None:
        self._results = [ExperimentResult.from_json(text) for text in results]
        self._settings = current_settings()
        try:
            self._remarks = write_requested_files(self._settings, self._results)
        except EvalProtocolError as error:
            self._remarks = [f"Error: {error}"]
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def print(self, reporter: "pytest.TerminalReporter") -> None:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        for result in self._results:
            for transcript in result.transcripts:
                reporter.section(one_line(f"{result.experiment.name} [{result.experiment.case_id}]"), sep="-")
                reporter.line(transcript)
        reporter.section("evals")
        reporter.write(render_results(self._results, width=width, colour=reporter.hasmarkup))
        for line in [*self._remarks, *(self._next_steps() if storage_is_enabled() else ())]:
            reporter.line(line)

    def _next_steps(self) -> list[str]:
        lines = []
        unfinished = [r for r in self._results if r.experiment.status == "aborted" or r.summary.errors]
        if any(result.summary.scored for result in unfinished):
            lines.append("Finished rows are stored. Add --ep-resume to run only the rest.")
        db = self._settings.db
        run = self._results[0].experiment.experiment_id if len(self._results) == 1 else None
        if link := running_viewer_url(db or default_db_path(), f"/runs/{quote(run, safe='')}" if run else "/"):
            return [*lines, f"View: {link}"]
        command = shlex.join(["ep", "logs", *([run] if run else []), *(["--db", str(db)] if db else [])])
        return [*lines, f"View: run `{command}`, then open the link that it prints."]
