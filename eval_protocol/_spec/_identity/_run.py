"""All that shapes the rollouts and the scores of one experiment."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eval_protocol._secrets import REDACTED, is_credential, looks_random, redact, slow_digest
from eval_protocol._spec._cases import Case
from eval_protocol._spec._evaluation import Evaluation
from eval_protocol._spec._identity._changes import VERSIONS, changes_between, is_from_first_release, shapes_scores
from eval_protocol._spec._identity._first_release import first_release_marks
from eval_protocol._spec._identity._marks import DIGEST, HIDDEN, Marks, as_text, setting_and_part
from eval_protocol._spec._identity._replies import is_operational, mark_headers, mark_replies
from eval_protocol._spec._identity._source import own_source_digest, project_of, source_file
from eval_protocol.environments import Program
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.rollouts import description_of


class RunIdentity(Marks):
    """`marks` is the same in every process and checkout, and `not_compared` names what they leave out."""

    def __init__(
        self, evaluation: Evaluation, case: Case, member: int, fixtures: Mapping[str, Any] | None = None
    ) -> None:
        function, processor = evaluation.function, evaluation.rollout_processor
        file = source_file(function)
        project, folder = project_of(file), file.resolve().parent
        super().__init__(project or folder)
        self._evaluation, self._params = evaluation, case.members[member]
        self._settings = description_of(processor).settings
        self.marks |= {
            **VERSIONS,
            "eval": f"{file.name}::{function.__qualname__}",
            # Tells two files of the same name apart.
            "folder": folder.relative_to(project).as_posix() if project else folder.name,
            "variant": case.variant,
            "scoring function": own_source_digest(function),
            "mode": evaluation.mode,
            "num_runs": str(evaluation.num_runs),
            "steps": str(evaluation.steps),
            "rollout_processor": type(processor).__qualname__,
        }
        if evaluation.score_asserts:
            self.marks["score_asserts"] = "true"
        # Such a variable is how a script tells a scorer that what it depends on is down, or up again.
        self.follow("scoring function", function, closures_hold_state=True)
        self.show("evaluation_test_kwargs", redact(case.kwargs), case.kwargs)
        self.note_hidden("evaluation_test_kwargs", "", case.kwargs)
        if case.variant_once_shown not in (None, case.variant):
            self.marks[HIDDEN + "variant"] = "1"
        for name, value in (fixtures or {}).items():
            self.follow(f"the fixture {name}", value)
        self.follow("rollout_processor", type(processor))
        kwargs = evaluation.rollout_processor_kwargs or {}
        self.show("rollout_processor_kwargs", redact(kwargs), kwargs)
        self.note_hidden("rollout_processor_kwargs", "", kwargs)
        for name, value in self._settings.items():
            self._mark_setting(name, value)
        self._mark_servers()
        mark_replies(self, self._params)

    def _mark_setting(self, name: str, value: Any) -> None:
        setting = f"rollout_processor.{name}"
        if isinstance(value, str):
            self.note_hidden(setting, name, value)
        if value is None or is_operational(name) or (isinstance(value, str) and is_credential(name, value)):
            return
        if name.lower().endswith("headers") and isinstance(value, Mapping):
            mark_headers(self, setting, value)
        elif not isinstance(value, str | int | float) or (isinstance(value, str) and os.path.isabs(value)):
            self.follow(setting, value)
        elif (shown := redact({name: value})[name]) == REDACTED or (isinstance(value, str) and looks_random(value)):
            self.marks[setting] = DIGEST + slow_digest(str(value))
        elif isinstance(value, str) and shown != value:
            self.show_address(setting, value)
        else:
            self.marks[setting] = as_text(shown)

    def _mark_servers(self) -> None:
        evaluation = self._evaluation
        if evaluation.server_script_path:
            self.follow("server_script_path", Program([os.fspath(evaluation.server_script_path)]))
        if not (path := evaluation.mcp_config_path):
            return
        from eval_protocol.environments import read_servers

        try:
            servers = read_servers(path)
        except (ConfigurationError, AttributeError, TypeError):
            # A processor of the user's own may read the file in its own way.
            self.follow("mcp_config_path", Path(path).read_bytes() if Path(path).is_file() else None)
            self.cannot_compare("the servers in mcp_config_path")
            return
        self.follow("mcp_config_path", [server.name for server in servers])
        for server in servers:
            setting = f"the MCP server {server.name}"
            program = Program([server.command, *server.args] if server.command else [], server.cwd)
            self.follow(setting, [program, server.env])
            if server.url:
                self.show_address(f"{setting}'s url", server.url)
            mark_headers(self, setting, server.headers)

    def changes_since(self, old: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
        """`now` has these marks and the caller's own. All that `old` recorded is compared, whatever its form."""
        changes = changes_between(old, now)
        for name, mark in self._as_first_released(old).items():
            if old.get(name) != mark:
                changes.setdefault(name, f"{name} has changed")
        return changes

    def not_compared_with(self, old: Mapping[str, str]) -> list[str]:
        recorded = self._as_first_released(old)
        lacking: list[str] = []
        for name, mark in self.marks.items():
            if mark.startswith(DIGEST) and is_from_first_release(old, scoring=shapes_scores(name)):
                setting, part = setting_and_part(name)
                if setting.endswith("headers"):
                    lacking.append(f"the {setting} that look like keys")
                elif part:
                    lacking.append(f"all that {setting} uses")
                elif part is None and name not in recorded:
                    lacking.append(setting)
        if is_from_first_release(old):
            settings = [name for name in {**old, **self.marks} if name.startswith("rollout_processor.")]
            lacking += [name for name in settings if name not in recorded and (name in old) != (name in self.marks)]
        unrecorded = [f"{name} (not recorded then)" for name in dict.fromkeys(lacking)]
        return [*self.not_compared, *unrecorded]

    def _as_first_released(self, old: Mapping[str, str]) -> dict[str, str | None]:
        once_shown: dict[str, str | None] = {
            name: mark
            for name, mark in self.once_shown.items()
            if is_from_first_release(old, scoring=shapes_scores(name))
        }
        if not is_from_first_release(old):
            return once_shown
        ours = type(self._evaluation.rollout_processor).__module__.startswith("eval_protocol.")
        once_shown = {name: mark for name, mark in once_shown.items() if name in old or name.startswith("completion_")}
        return once_shown | first_release_marks(
            old, self._params, self._settings, self._evaluation.mcp_config_path, ours
        )
