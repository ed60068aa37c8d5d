"""What an experiment was run on: the code's version, and the fingerprint that a resumed run must match."""

import functools
import inspect
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from eval_protocol._secrets import redact
from eval_protocol._spec._cases import Case, params_id
from eval_protocol._spec._evaluation import Evaluation, parse_threshold
from eval_protocol._spec._identity import LABEL, RunIdentity, source_file
from eval_protocol.models import Experiment


def new_experiment(
    evaluation: Evaluation, case: Case, member: int, dataset_digest: str, rows: int, identity: RunIdentity | None = None
) -> Experiment:
    """Marks whose names start with an underscore locate the experiment, and are not compared."""
    params, label = case.members[member], case.label(member)
    model = params.get("model")
    return Experiment(
        invocation_id=evaluation.invocation_id,
        name=evaluation.name,
        description=inspect.getdoc(evaluation.function),
        case_id=label or params_id(params) or case.id,
        model=None if model is None else str(model),
        completion_params=redact(params),
        mode=evaluation.mode,
        num_runs=evaluation.num_runs,
        aggregation_method=evaluation.aggregation_method,
        passed_threshold=parse_threshold(evaluation.passed_threshold),
        total=rows * evaluation.num_runs,
        fingerprint={
            **(identity or RunIdentity(evaluation, case, member)).marks,
            "dataset": dataset_digest,
            "_slot": f"{case.slot}.{member}",
            **({"_dataset": case.dataset_name} if case.dataset_name else {}),
            "_cases": str(case.of * len(case.members)),
            **({LABEL: label} if label else {}),
        },
    )


def code_version(function: Callable[..., Any]) -> str:
    """A PEP 440 version of the repository that holds the eval, such as 1.2.0+3.g1a2b3c4.dirty."""
    return _git_version(source_file(function).parent)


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
