"""Today's settings as the first release marked them, to resume one of its runs. These marks are never stored."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eval_protocol._secrets import header_pairs, may_be_key, redact_as_first_released
from eval_protocol._spec._cases import Case
from eval_protocol._spec._identity._marks import as_text
from eval_protocol._spec._identity._source import own_source_digest
from eval_protocol.actions import ActionFormat
from eval_protocol.environments import Program
from eval_protocol.models import digest

# It recorded these whenever they were set, so one that a run lacks was not set then.
_RECORDED_WHEN_SET = {"tools", "prompt_builder", "action_parser", "action_format", "constrain", "images"}
_RECORDED_WHEN_SET |= {
    "env_client_cls",
    "env_vars",
    "tasks",
    "policy_factory",
    "max_episode_tokens",
    "max_episode_seconds",
    "final_state",
    "invalid_action_reward",
    "on_env_error",
}


def first_release_marks(
    old: Mapping[str, str], params: Mapping[str, Any], settings: Mapping[str, Any], mcp_path: str | None, ours: bool
) -> dict[str, str | None]:
    """The marks that have another form today. None is for one that it would not have made."""
    marks: dict[str, str | None] = {
        "mcp_config_path": digest(Path(mcp_path).read_bytes())[:12] if mcp_path and Path(mcp_path).is_file() else "none"
    }
    for name in params:
        if name.endswith("headers"):
            plain = sorted(str(pair) for pair in header_pairs(params[name] or ()) if not may_be_key(pair[0], pair[-1]))
            marks[f"completion_params.{name}"] = as_text(digest(plain)[:12]) if plain else None
    marks |= {name: None for name in old if name.endswith("headers") and name not in marks}
    for name, value in settings.items():
        mark = f"rollout_processor.{name}"
        if mark in old or (ours and name in _RECORDED_WHEN_SET and value):
            unset = not isinstance(value, str | int | float) and not value
            marks[mark] = None if unset else as_text(redact_as_first_released({name: _described(value)})[name])
    return marks


def first_release_measure(case: Case) -> dict[str, str]:
    """The marks by which a case finds its entry in that release's baseline."""
    variant = case.variant if case.variant_once_shown is None else case.variant_once_shown
    return {"variant": variant, "evaluation_test_kwargs": as_text(redact_as_first_released(case.kwargs))}


def _described(setting: Any) -> Any:
    if isinstance(setting, Program):
        return digest(setting.given)
    if isinstance(setting, ActionFormat):
        return setting.instructions
    if isinstance(setting, list | tuple):
        return list(map(_described, setting))
    if callable(setting):
        return own_source_digest(setting)
    return setting.name if isinstance(setting, Path) else setting
