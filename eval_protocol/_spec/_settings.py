"""What flags and `EP_` variables say about a run. They are resolved once, and override the decorator."""

import dataclasses
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from eval_protocol._spec._evaluation import SOURCES, Evaluation, parse_threshold
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CompletionParams, EvaluationThreshold
from eval_protocol.policies import Allowance
from eval_protocol.rollouts import ExceptionHandlerConfig, NoOpRolloutProcessor

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is a pytest flag of the reference. None leaves the decorator's value."""

    max_rows: int | Literal["all"] | None = None
    num_runs: int | None = None
    max_concurrent_rollouts: int | None = None
    max_concurrent_evaluations: int | None = None
    input_params: Mapping[str, Any] = field(default_factory=dict, repr=False)
    reasoning_effort: str | None = None
    completion_params: Sequence[CompletionParams] | None = field(default=None, repr=False)
    max_retry: int | None = None
    fail_on_max_retry: bool = True
    raise_eval_exceptions: bool = True
    success_threshold: float | None = None
    se_threshold: float | None = None
    jsonl_path: StrPath | None = None
    no_op_rollout_processor: bool = False
    invocation_id: str | None = None
    db: StrPath | None = None
    output_dir: StrPath | None = None
    print_summary: bool = False
    summary_json: StrPath | None = None
    report: StrPath | None = None
    baseline: StrPath | None = None
    save_baseline: StrPath | None = None
    resume: bool = False
    rescore: str | None = None
    row: str | None = None
    failed: str | None = None
    cache: bool = False
    max_cost: float | None = None
    rpm: float | None = None
    tpm: float | None = None
    ray: str | None = None
    ray_workers: int | None = None
    ray_resources: Mapping[str, float] | None = None
    ray_timeout: float | None = None
    _allowance: Allowance | None = field(default=None, repr=False, compare=False)
    """What is left of `max_cost`, `rpm` and `tpm`, for the cases that share them."""

    def __post_init__(self) -> None:
        if self.resume and self.rescore:
            raise ConfigurationError("--ep-resume and --ep-rescore cannot be combined. Re-score first, then resume.")
        _check_part(self)
        _check_ray(self)
        for name in ("max_cost", "rpm", "tpm"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
                raise ConfigurationError(f"--ep-{name.replace('_', '-')} is {value!r}; use a number above 0.")

    @classmethod
    def from_env(cls, **overrides: Any) -> "Settings":
        """The settings that the `EP_` variables give, with these fields on top."""
        values: dict[str, Any] = {}
        for variable, (name, parse) in _VARIABLES.items():
            if text := os.environ.get(variable):
                values[name] = parse_setting(variable, text, parse)
        if text := os.environ.get("EP_PASSED_THRESHOLD"):
            values.update(parse_setting("EP_PASSED_THRESHOLD", text, parse_thresholds))
        if "input_params" in overrides:
            overrides["input_params"] = deep_merge(values.get("input_params", {}), overrides["input_params"])
        return cls(**{**values, **overrides})


def with_allowance(settings: Settings) -> Settings:
    """Cases that are run with the result share one budget and one pace."""
    allowance = settings._allowance or Allowance(settings.max_cost, settings.rpm, settings.tpm)
    return dataclasses.replace(settings, _allowance=allowance)


def _check_part(settings: Settings) -> None:
    chosen = [name for name in ("row", "failed") if getattr(settings, name) is not None]
    others = [
        *chosen[1:],
        *(name for name in ("resume", "rescore", "baseline", "save_baseline") if getattr(settings, name)),
    ]
    if chosen and others:
        raise ConfigurationError(
            f"--ep-{chosen[0]} runs only a part of the dataset, so it cannot be combined with "
            f"--ep-{others[0].replace('_', '-')}. Remove one of them."
        )


def _check_ray(settings: Settings) -> None:
    for name in ("workers", "resources", "timeout"):
        value = getattr(settings, f"ray_{name}")
        if value is not None and settings.ray is None:
            raise ConfigurationError(f"--ep-ray-{name} needs --ep-ray.")
        if isinstance(value, int | float) and not value > 0:
            raise ConfigurationError(f"--ep-ray-{name} is {value!r}; it must be above 0.")
    for name, amount in (settings.ray_resources or {}).items():
        if not (isinstance(amount, int | float) and 0 <= amount < math.inf):
            raise ConfigurationError(f'--ep-ray-resources gives {name} as {amount!r}; use numbers: {{"GPU": 1}}.')


def apply_settings(evaluation: Evaluation, settings: Settings) -> Evaluation:
    same_names = ("num_runs", "max_concurrent_rollouts", "max_concurrent_evaluations", "invocation_id")
    changes = {name: value for name in same_names if (value := getattr(settings, name)) is not None}
    changes["completion_params"] = _completion_params(evaluation, settings)
    changes["passed_threshold"] = _threshold(evaluation, settings)
    if settings.max_rows is not None:
        changes["max_dataset_rows"] = None if settings.max_rows == "all" else settings.max_rows
    retries = evaluation.exception_handler_config or ExceptionHandlerConfig()
    if settings.max_retry is not None:
        backoff = dataclasses.replace(retries.backoff_config, max_tries=settings.max_retry)
        retries = dataclasses.replace(retries, backoff_config=backoff)
    changes["exception_handler_config"] = retries
    if not (retries.backoff_config.raise_on_giveup and settings.fail_on_max_retry and settings.raise_eval_exceptions):
        changes["max_unscored"] = 1.0
    if settings.jsonl_path is not None:
        changes["input_dataset"] = [settings.jsonl_path]
    if settings.no_op_rollout_processor:
        changes["rollout_processor"] = NoOpRolloutProcessor()
    return override(evaluation, **changes)


def override(evaluation: Evaluation, **changes: Any) -> Evaluation:
    """`evaluation` with other decorator arguments. A new data source replaces the old one, of whatever kind."""
    known = {argument.name for argument in dataclasses.fields(Evaluation)}
    if unknown := sorted(changes.keys() - known):
        raise ConfigurationError(f"{', '.join(unknown)}: not an argument of evaluation_test.")
    cleared = dict.fromkeys(SOURCES) if changes.keys() & set(SOURCES) else {}
    return dataclasses.replace(evaluation, **{**cleared, **changes})


def _completion_params(evaluation: Evaluation, settings: Settings) -> list[CompletionParams]:
    extra = dict(settings.input_params)
    if (effort := settings.reasoning_effort) is not None:
        extra = deep_merge(extra, {"extra_body": {"reasoning_effort": None if effort.lower() == "none" else effort}})
    if settings.completion_params:
        return [deep_merge(extra, params) for params in settings.completion_params]
    return [deep_merge(params or {}, extra) for params in evaluation.completion_params or [None]]


def _threshold(evaluation: Evaluation, settings: Settings) -> EvaluationThreshold | None:
    threshold = parse_threshold(evaluation.passed_threshold)
    given = {"success": settings.success_threshold, "standard_error": settings.se_threshold}
    changes = {name: value for name, value in given.items() if value is not None}
    return parse_threshold({**(dict(threshold) if threshold else {"success": 0}), **changes}) if changes else threshold


def deep_merge(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = deep_merge(merged[key], value) if both else value
    return merged


def parse_setting(origin: str, text: str, parse: Callable[[str], Any]) -> Any:
    """`parse(text)`, with an error that names the flag or variable. The text is not echoed, as it may hold a key."""
    try:
        return parse(text)
    except (ValueError, OSError) as error:
        raise ConfigurationError(f"{origin}: {error}") from None


def parse_count(text: str, least: int = 1) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise ValueError(f"{text!r} is not a whole number of at least {least}.")
    return int(text)


def parse_tries(text: str) -> int:
    return parse_count(text, least=0)


def parse_max_rows(text: str) -> int | Literal["all"]:
    return "all" if text.strip().lower() in ("all", "none") else parse_count(text)


def parse_bool(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError(f"{text!r} is neither true nor false.")
    return word in ("true", "1", "yes", "on")


def parse_number(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError(f"{text!r} is not a finite number.")
    return float(text)


def parse_thresholds(text: str) -> dict[str, float]:
    """A number or a JSON threshold, as fields of Settings."""
    if not text.lstrip().startswith("{"):
        return {"success_threshold": parse_number(text)}
    given = parse_object(text)
    threshold = parse_threshold({"success": 0, **given})
    names = {"success": "success_threshold", "standard_error": "se_threshold"}
    return {names[key]: getattr(threshold, key) for key in given}


def parse_object(text: str) -> dict[str, Any]:
    value = json.loads(text)
    if not isinstance(value, dict):
        raise ValueError(f"expected a JSON object, not {type(value).__name__}.")
    return value


def parse_objects(text: str) -> list[dict[str, Any]]:
    value = json.loads(text)
    objects = value if isinstance(value, list) else [value]
    if not objects or not all(isinstance(item, dict) for item in objects):
        raise ValueError("expected a JSON object, or a list of them.")
    return objects


def parse_input_param(text: str) -> dict[str, Any]:
    """`@file`, or `key=value`, where dots in the key nest and the value is JSON or else a string."""
    if text.startswith("@"):
        return parse_object(Path(text[1:]).read_text(encoding="utf-8-sig"))
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ValueError("expected key=value or @file.")
    nested: Any
    try:
        nested = json.loads(value)
    except ValueError:
        nested = value
    for part in reversed(key.split(".")):
        nested = {part: nested}
    return dict(nested)


_VARIABLES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "EP_MAX_DATASET_ROWS": ("max_rows", parse_max_rows),
    "EP_NUM_RUNS": ("num_runs", parse_count),
    "EP_MAX_CONCURRENT_ROLLOUTS": ("max_concurrent_rollouts", parse_count),
    "EP_MAX_CONCURRENT_EVALUATIONS": ("max_concurrent_evaluations", parse_count),
    "EP_INPUT_PARAMS_JSON": ("input_params", parse_object),
    "EP_REASONING_EFFORT": ("reasoning_effort", str),
    "EP_COMPLETION_PARAMS": ("completion_params", parse_objects),
    "EP_MAX_RETRY": ("max_retry", parse_tries),
    "EP_FAIL_ON_MAX_RETRY": ("fail_on_max_retry", parse_bool),
    "EP_RAISE_EVAL_EXCEPTIONS": ("raise_eval_exceptions", parse_bool),
    "EP_JSONL_PATH": ("jsonl_path", str),
    "EP_USE_NO_OP_ROLLOUT_PROCESSOR": ("no_op_rollout_processor", parse_bool),
    "EP_INVOCATION_ID": ("invocation_id", str),
    "EP_OUTPUT_DIR": ("output_dir", str),
    "EP_PRINT_SUMMARY": ("print_summary", parse_bool),
    "EP_SUMMARY_JSON": ("summary_json", str),
}
PARSERS = {
    **dict(_VARIABLES.values()),
    "se_threshold": parse_number,
    "max_cost": parse_number,
    "rpm": parse_number,
    "tpm": parse_number,
    "ray_workers": parse_count,
    "ray_resources": parse_object,
    "ray_timeout": parse_number,
}
