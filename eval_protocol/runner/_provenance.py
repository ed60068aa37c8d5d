"""What an experiment was run on: the code's version, and the fingerprint that a resumed run must match."""

import ast
import functools
import inspect
import json
import re
import subprocess
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eval_protocol._secrets import REDACTED, redact
from eval_protocol.models import CompletionParams, Experiment
from eval_protocol.models._row import digest
from eval_protocol.runner._cases import Case, params_id
from eval_protocol.runner._evaluation import Evaluation, parse_threshold

SCORING_MARKS = ("eval", "scoring function", "evaluation_test_kwargs", "variant")
# These decide whether a reply arrives, not what it says, and changing them is how a failed run gets mended.
_OPERATIONAL = {
    "timeout",
    "request_timeout",
    "request_timeout_s",
    "stream",
    "proxy",
    "ssl_verify",
    "http_client",
    "max_response_bytes",
    "max_batch_size",
    "headers",
    "extra_headers",
    "default_headers",
}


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
        },
    )


def _fingerprint(evaluation: Evaluation, case: Case, params: CompletionParams) -> dict[str, str]:
    """Names that start with an underscore locate the experiment, and are not compared."""
    processor = evaluation.rollout_processor
    arguments = inspect.signature(type(processor).__init__).parameters
    options = {
        name: value for name in arguments if isinstance(value := getattr(processor, name, None), str | int | float)
    }
    options |= {name: _described(value) for name, value in getattr(processor, "_shaping", {}).items() if value}
    return {
        "eval": f"{_source_file(evaluation.function).name}::{evaluation.function.__qualname__}",
        "variant": case.variant,
        "scoring function": _code_digest(evaluation.function),
        "evaluation_test_kwargs": _text(redact(case.kwargs)),
        "mode": evaluation.mode,
        "num_runs": str(evaluation.num_runs),
        "steps": str(evaluation.steps),
        "rollout_processor": type(processor).__qualname__,
        "rollout_processor_kwargs": _text(redact(evaluation.rollout_processor_kwargs or {})),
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


def _each(prefix: str, values: dict[str, Any]) -> dict[str, str]:
    return {f"{prefix}.{name}": text for name, text in what_shapes_replies(values).items()}


def what_shapes_replies(params: dict[str, Any]) -> dict[str, str]:
    """Each parameter as short text that is the same in every process. Keys and timeouts are left out."""
    shown = redact(params).items()
    return {name: _text(value) for name, value in shown if name not in _OPERATIONAL and value != REDACTED}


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
