"""Reading completion_params. A parameter is honoured or refused by name."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

from eval_protocol.exceptions import ConfigurationError

DEFAULT_TIMEOUT = 600.0

_RETRIES = "Set retries with exception_handler_config or --ep-max-retry."
_REFUSED = {
    "messages": "The messages come from the row.",
    "num_retries": _RETRIES,
    "max_retries": _RETRIES,
    "fallbacks": "A score must belong to one model, so give each its own entry in completion_params.",
    "caching": "Use --ep-cache.",
}
# LiteLLM's router and proxy read these. In one request they limit nothing.
_FLAGS = {"rpm": "--ep-rpm", "tpm": "--ep-tpm", "max_budget": "--ep-max-cost"}


def clean_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """A copy without the parameters that are None, once those that no backend honours have been refused."""
    cleaned = {name: value for name, value in params.items() if value is not None}
    extra_body = cleaned.get("extra_body", {})
    if not isinstance(extra_body, Mapping):
        raise ConfigurationError(f"extra_body must be a dict, not {type(extra_body).__name__}.")
    given = {**cleaned, **extra_body}
    if given.get("n") not in (None, 1):
        raise ConfigurationError(f"n={given['n']!r} is not supported, since a rollout has one reply. Use num_runs.")
    for name, advice in _REFUSED.items():
        if given.get(name):
            raise ConfigurationError(f"completion_params cannot have {name}. {advice}")
        cleaned.pop(name, None)
    for name, flag in _FLAGS.items():
        if cleaned.pop(name, None) is not None:
            warnings.warn(f"{name} in completion_params limits nothing, and is not sent. Use {flag}.", stacklevel=1)
    return cleaned


def take(params: dict[str, Any], *spellings: str) -> Any:
    """Remove and return a parameter that goes by several names."""
    found = {name: params.pop(name) for name in spellings if name in params}
    first = next(iter(found.values()), None)
    if any(value != first for value in found.values()):
        raise ConfigurationError(f"{' and '.join(found)} mean the same, but have different values. Keep one.")
    return first


def take_number(params: dict[str, Any], *spellings: str, zero: bool = False) -> float | None:
    """Like `take`, for a number above 0, or from 0."""
    value = take(params, *spellings)
    if value is None:
        return None
    if is_number(value) and (value > 0 or (zero and value == 0)):
        return float(value)
    raise ConfigurationError(f"{spellings[0]} is {value!r}; use a number {'from' if zero else 'above'} 0.")


def take_timeout(params: dict[str, Any]) -> float | None:
    return take_number(params, "timeout", "request_timeout")


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
