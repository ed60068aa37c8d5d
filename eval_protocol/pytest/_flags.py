"""The `--ep-` flags. Declaring them imports nothing; they are parsed only when one is given or an eval is found."""

from typing import TYPE_CHECKING, Any

from eval_protocol._collector import importing

if TYPE_CHECKING:
    import pytest

    from eval_protocol.runner import Settings

# Name, value (None for a switch) and help.
_FLAGS: list[tuple[str, str | None, str]] = [
    ("max-rows", "N", "Use the first N rows of each dataset, or 'all'."),
    ("num-runs", "N", "Repeat each row N times."),
    ("max-concurrent-rollouts", "N", "Rollouts in flight."),
    ("max-concurrent-evaluations", "N", "Calls of an async scorer in flight."),
    ("input-param", "KEY=VALUE", "Merge into completion_params; dots nest, and @FILE reads JSON. Repeatable."),
    ("reasoning-effort", "LEVEL", "Set extra_body.reasoning_effort; 'none' sends null."),
    ("completion-params", "JSON", "Replace completion_params. Repeat it for several cases."),
    ("max-retry", "N", "Attempts at a failing call, the first included."),
    ("fail-on-max-retry", "BOOL", "'false' lets a test pass with unscored rows."),
    ("success-threshold", "SCORE", "Fail below this score."),
    ("se-threshold", "ERROR", "Fail above this standard error."),
    ("jsonl-path", "FILE", "Replace the dataset with this file."),
    ("no-op-rollout-processor", None, "Call no model: score the rows as they are."),
    ("baseline", "FILE", "Fail on a significant regression from this baseline."),
    ("save-baseline", "FILE", "Write the scores to a baseline, for you to commit."),
    ("report", "FILE", "Write a Markdown report, for a pull request."),
    ("resume", None, "Continue the last run: only what is missing or failed runs."),
    ("rescore", "ID", "Score a stored run's rollouts with today's function, calling no model."),
    ("row", "ID", "Run only the row with this id, and show its transcript."),
    ("failed", "RUN", "Run only the rows that failed in this stored run."),
    ("cache", None, "Replay the model's earlier replies, and keep new ones."),
    ("max-cost", "DOLLARS", "Stop, so that it can be resumed, once all tests' calls have cost this much."),
    ("rpm", "N", "Requests a minute to each model."),
    ("tpm", "N", "Tokens a minute to each model."),
    ("ray", "ADDRESS", "Run rollouts and pointwise scoring on this Ray cluster, or 'local'."),
    ("ray-workers", "N", "Ray workers. Default: as many as the cluster holds."),
    ("ray-resources", "JSON", 'What each Ray worker needs, such as {"GPU": 1}. Default: one CPU.'),
    ("ray-timeout", "SECONDS", "Stop when Ray has placed no worker for this long. Default: 60."),
    ("db", "FILE", "The store. Default: EP_DB_PATH, or ~/.eval_protocol/rollouts.db."),
    ("output-dir", "DIR", "Write each run's rows under DIR/experiment_results. Default: ~/.eval_protocol."),
    ("summary-json", "PATH", "Write each run's summary to this .json file or folder."),
    ("print-summary", None, "Print an 'EP Summary' line for each run, to stderr."),
    ("no-upload", None, "Accepted for existing scripts. Nothing is ever uploaded."),
]
_REPEATABLE = ("input-param", "completion-params")
_PATHS = ("jsonl-path", "baseline", "save-baseline", "report", "db", "output-dir", "summary-json")

# One entry for each pytest run in progress. They nest when a test runs pytest itself.
active_overrides: list[dict[str, Any]] = []


def add_flags(parser: "pytest.Parser") -> None:
    group = parser.getgroup("eval-protocol", "Eval Protocol")
    for name, metavar, text in _FLAGS:
        if metavar is None:
            group.addoption(f"--ep-{name}", action="store_true", default=None, help=text)
        else:
            group.addoption(
                f"--ep-{name}", action="append" if name in _REPEATABLE else "store", metavar=metavar, help=text
            )


def parse_flags(config: "pytest.Config") -> dict[str, Any]:
    """The fields of Settings that flags set."""
    given = {name: value for name, _, _ in _FLAGS if (value := config.getoption(f"--ep-{name}")) is not None}
    given.pop("no-upload", None)
    overrides: dict[str, Any] = {}
    for name, value in given.items():
        # A test may change the working directory.
        is_path = name in _PATHS and "://" not in value and not value.startswith("~")
        overrides |= _parse(name, str(config.invocation_params.dir / value) if is_path else value)
    return overrides | _shared_limits(config, overrides)


def _shared_limits(config: "pytest.Config", overrides: dict[str, Any]) -> dict[str, Any]:
    """The limits hold for the whole command. xdist's workers do not hear of each other, so each gets a share."""
    if not (limits := {name: overrides[name] for name in ("max_cost", "rpm", "tpm") if name in overrides}):
        return {}
    from eval_protocol._spec import Settings, with_allowance

    workers = getattr(config, "workerinput", {}).get("workercount") or len(config.getoption("tx", None) or ())
    if workers > 1 and "max_cost" in limits:
        raise ValueError("--ep-max-cost cannot be shared among xdist's workers. Add -n 0.")
    Settings(**limits)  # A bad value is named as it was given.
    shares = {name: value / max(workers, 1) for name, value in limits.items()}
    return {"_allowance": with_allowance(Settings(**shares))._allowance}


def _parse(name: str, value: Any) -> dict[str, Any]:
    with importing():
        from eval_protocol._spec import (
            PARSERS,
            deep_merge,
            parse_input_param,
            parse_objects,
            parse_setting,
            parse_thresholds,
        )

    def parsed(text: str, parse: Any) -> Any:
        return parse_setting(f"--ep-{name}", text, parse)

    if name == "success-threshold":
        return dict(parsed(value, parse_thresholds))
    if name == "completion-params":
        return {"completion_params": [params for text in value for params in parsed(text, parse_objects)]}
    if name == "input-param":
        merged: dict[str, Any] = {}
        for text in value:
            merged = deep_merge(merged, parsed(text, parse_input_param))
        return {"input_params": merged}
    field = name.replace("-", "_")
    parse = PARSERS.get(field)
    return {field: parsed(value, parse) if parse and isinstance(value, str) else value}


def forget_overrides() -> None:
    active_overrides.pop()


def current_settings() -> "Settings":
    """The `EP_` variables as they are now, under the flags of the pytest run in progress."""
    from eval_protocol.runner import Settings

    return Settings.from_env(**(active_overrides[-1] if active_overrides else {}))
