"""Files that a run leaves for other programs: its rows, and the summary JSON."""

import json
import os
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from eval_protocol._results import ExperimentResult
from eval_protocol._spec import LABEL, StrPath
from eval_protocol.exceptions import StoreError
from eval_protocol.models import Experiment, dump_json


def write_file(path: StrPath, parts: Iterable[str]) -> None:
    target = Path(path).expanduser()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Through a second file, so that a failure leaves the old one whole. A device or a pipe cannot be replaced.
        draft = target if target.exists() and not target.is_file() else Path(f"{target.resolve()}.{os.getpid()}.tmp")
        with draft.open("w", encoding="utf-8", errors="replace") as file:
            file.writelines(parts)
        if draft != target:
            draft.replace(target.resolve())
    except OSError as error:
        raise StoreError(f"{target} cannot be written: {error.strerror or error}.") from error


def write_rows(folder: StrPath | None, experiment: Experiment, rows: Iterable[tuple[dict[str, Any], bool]]) -> None:
    path = Path(folder or "~/.eval_protocol") / "experiment_results" / f"{experiment.experiment_id}.jsonl"
    write_file(path, (dump_json(_with_evals(*row)) + "\n" for row in rows))


def _with_evals(row: dict[str, Any], scored: bool) -> dict[str, Any]:
    result = row["evaluation_result"] or {}
    score = result["score"] if scored else None
    details = {
        "score": score,
        "is_score_valid": scored,
        "reason": result.get("reason"),
        "metrics": result.get("metrics", {}),
    }
    return {**row, "evals": {"score": score}, "eval_details": details}


def summary_fields(result: ExperimentResult) -> dict[str, Any]:
    experiment, summary = result.experiment, result.summary
    total = experiment.total or 0
    when_known = {
        "label": experiment.fingerprint.get(LABEL),
        "remarks": summary.remarks or None,
        "agg_ci_low": summary.ci_low,
        "agg_ci_high": summary.ci_high,
        "standard_error": summary.standard_error,
        "metrics_agg": {name: metric.model_dump() for name, metric in summary.metrics.items()} or None,
        "pass_at_k": summary.pass_at_k,
        "pass_all_k": summary.pass_all_k,
        "total_tokens": summary.total_tokens,
        "cost_dollars": summary.cost_dollars,
        "usage_by_role": {role: usage.model_dump() for role, usage in summary.usage_by_role.items()} or None,
        "total_cost_dollars": summary.total_cost_dollars,
    }
    return {
        "suite": experiment.name,
        "model": experiment.model,
        "agg_score": summary.score,
        "num_runs": experiment.num_runs,
        "rows": total,
        "timestamp": int(time.time()),
        "experiment_id": experiment.experiment_id,
        "scored": summary.scored,
        "unscored": total - summary.scored,
        "truncated": summary.truncated,
        "passed": experiment.passed,
        **{name: value for name, value in when_known.items() if value is not None},
    }


def write_summaries(target: StrPath, results: Sequence[ExperimentResult]) -> None:
    """One file each. Where two would share a name, the later ones are numbered."""
    taken: set[Path] = set()
    for result in results:
        first = path = _summary_path(Path(target), result.experiment)
        number = 1
        while path in taken:
            number += 1
            path = first.with_stem(f"{first.stem}__{number}")
        taken.add(path)
        write_file(path, [json.dumps(summary_fields(result), indent=2) + "\n"])


def _summary_path(target: Path, experiment: Experiment) -> Path:
    params = experiment.completion_params
    effort = (params.get("extra_body") or {}).get("reasoning_effort") or params.get("reasoning_effort")
    if target.suffix == ".json" and not target.is_dir():
        return target.with_stem(f"{target.stem}__{_slug(effort)}") if effort else target
    parts = [experiment.name, _slug(experiment.model or "none"), effort and f"effort-{_slug(effort)}", experiment.mode]
    if label := experiment.fingerprint.get(LABEL):
        parts.insert(1, _slug(label))
    return target / f"{'__'.join(filter(None, parts))}__runs{experiment.num_runs}.json"


def _slug(value: object) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", str(value))[-120:]
