"""What an experiment was run on: the code's version, and the fingerprint that a resumed run must match."""

import ast
import functools
import inspect
import json
import os
import re
import subprocess
import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from eval_protocol._secrets import REDACTED, header_pairs, may_be_key, redact, scrub
from eval_protocol._spec._cases import Case, params_id
from eval_protocol._spec._evaluation import Evaluation, parse_threshold
from eval_protocol.models import CompletionParams, Experiment, digest
from eval_protocol.policies import ADDRESS_VARIABLES
from eval_protocol.rollouts import description_of

SCORING_MARKS = ("eval", "folder", "scoring function", "evaluation_test_kwargs", "variant")
# These decide whether a reply arrives, not what it says, and changing them is how a failed run gets mended.
_OPERATIONAL = {"timeout", "request_timeout", "request_timeout_s", "stream", "max_response_bytes", "max_batch_size"}
_OPERATIONAL |= {"proxy", "ssl_verify", "http_client"}
_PROJECT_MARKERS = (".git", "pyproject.toml", "pytest.ini", "setup.py", "setup.cfg", "tox.ini")


def new_experiment(evaluation: Evaluation, case: Case, member: int, dataset_digest: str, rows: int) -> Experiment:
    params = case.members[member]
    model = params.get("model")
    return Experiment(
        invocation_id=evaluation.invocation_id,
        name=evaluation.name,
        description=inspect.getdoc(evaluation.function),
        case_id=params_id(params) or case.id,
        model=None if model is None else str(model),
        completion_params=redact(params),
        mode=evaluation.mode,
        num_runs=evaluation.num_runs,
        aggregation_method=evaluation.aggregation_method,
        passed_threshold=parse_threshold(evaluation.passed_threshold),
        total=rows * evaluation.num_runs,
        fingerprint={
            **_fingerprint(evaluation, case, params),
            "dataset": dataset_digest,
            "_slot": f"{case.slot}.{member}",
            "_cases": str(case.of * len(case.members)),
        },
    )


def _fingerprint(evaluation: Evaluation, case: Case, params: CompletionParams) -> dict[str, str]:
    """Names that start with an underscore locate the experiment, and are not compared."""
    processor = evaluation.rollout_processor
    options = {name: _described(value) for name, value in description_of(processor).settings.items()}
    return {
        "eval": f"{_source_file(evaluation.function).name}::{evaluation.function.__qualname__}",
        "folder": _folder_in_project(_source_file(evaluation.function)),
        "variant": case.variant,
        "scoring function": _code_digest(evaluation.function),
        "evaluation_test_kwargs": _text(redact(case.kwargs)),
        "mode": evaluation.mode,
        "num_runs": str(evaluation.num_runs),
        "steps": str(evaluation.steps),
        "rollout_processor": type(processor).__qualname__,
        "rollout_processor_kwargs": _text(redact(evaluation.rollout_processor_kwargs or {})),
        "mcp_config_path": _file_digest(evaluation.mcp_config_path),
        **_each("rollout_processor", options),
        **_each("completion_params", params),
    }


def _described(setting: Any) -> Any:
    """JSON, in which code stands as its digest."""
    if isinstance(setting, list | tuple):
        return list(map(_described, setting))
    if callable(setting):
        return _code_digest(setting)
    return setting.name if isinstance(setting, Path) else setting


def changes_between(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Each difference of two fingerprints, in words."""
    names = sorted(name for name in old.keys() | new.keys() if name[0] != "_" and old.get(name) != new.get(name))
    return {
        name: f"the {name} has changed"
        if name in ("dataset", "scoring function")
        else f"{name} was {old.get(name, 'unset')} and is now {new.get(name, 'unset')}"
        for name in names
    }


def _each(prefix: str, values: dict[str, Any]) -> dict[str, str]:
    return {f"{prefix}.{name}": text for name, text in what_shapes_replies(values).items()}


def what_shapes_replies(params: dict[str, Any]) -> dict[str, str]:
    """Each parameter as short text that is the same in every process. Keys and timeouts are left out."""
    shown = {name: value for name, value in redact(params).items() if name not in _OPERATIONAL and value != REDACTED}
    for name in [name for name in shown if name.endswith("headers")]:
        # A header may route the request to another model.
        plain = sorted(str(pair) for pair in header_pairs(params[name] or ()) if not may_be_key(pair[0], pair[-1]))
        shown[name] = digest(plain)[:12] if plain else None
    model = str(params.get("model") or "hf/")
    if not (model.startswith("hf/") or params.get("base_url") or params.get("api_base")):
        shown["base_url"] = (
            ", ".join(scrub(os.environ[name]) for name in ADDRESS_VARIABLES if os.environ.get(name)) or None
        )
    return {name: _text(value) for name, value in shown.items() if value is not None}


def _file_digest(path: str | None) -> str:
    return digest(Path(path).read_bytes())[:12] if path and Path(path).is_file() else "none"


def _folder_in_project(file: Path) -> str:
    """Tells two files of the same name apart, and is the same in every checkout."""
    folders = file.resolve().parents
    root = next((folder for folder in folders if any((folder / name).exists() for name in _PROJECT_MARKERS)), None)
    return folders[0].relative_to(root).as_posix() if root else folders[0].name


def _text(value: Any) -> str:
    text = json.dumps(value, skipkeys=True)
    return text if len(text) <= 80 else f"{text[:60]}... ({digest(text)[:12]})"


def _code_digest(function: Callable[..., Any]) -> str:
    """Of the body alone: the decorator's arguments are compared one by one, and comments change nothing."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return "unknown"
    parts = (
        [definition.args, *definition.body] if isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef) else []
    )
    return digest([ast.unparse(part) for part in parts or [definition]])[:12]


def _source_file(function: Callable[..., Any]) -> Path:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Path(code.co_filename if code else "unknown")


def code_version(function: Callable[..., Any]) -> str:
    """A PEP 440 version of the repository that holds the eval, such as 1.2.0+3.g1a2b3c4.dirty."""
    return _git_version(_source_file(function).parent)


@functools.cache
def _git_version(folder: Path) -> str:
    command = ["git", "describe", "--tags", "--always", "--long", "--dirty"]
    try:
        described = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=5, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return "0.0.0"
    match = re.fullmatch(r"(?:(?P<tag>.+)-(?P<ahead>\d+)-g)?(?P<commit>[0-9a-f]+)(?:-(?P<dirty>dirty))?\s*", described)
    if match is None:
        return "0.0.0"
    release = re.fullmatch(r"v?(\d+(?:\.\d+)*)", match["tag"] or "")
    local = filter(None, [match["ahead"], f"g{match['commit']}", match["dirty"]])
    return f"{release[1] if release else '0.0.0'}+{'.'.join(local)}"
