"""A processor's default parameters, which must never be the reason that a request fails."""

from collections.abc import Mapping
from typing import Any

_LIMITS = ("max_completion_tokens", "max_output_tokens")


class DefaultNumber(float):
    """A value that the user did not choose, so it is left out when a server refuses it."""


def with_defaults(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    if not defaults:
        return dict(given)
    usable = dict(defaults)
    if _reasons({**defaults, **given}):
        usable.pop("temperature", None)
        usable.pop("max_tokens", None)
    if any(name in given or name in defaults for name in _LIMITS):
        usable.pop("max_tokens", None)
    if isinstance(usable.get("temperature"), float):
        usable["temperature"] = DefaultNumber(usable["temperature"])
    return usable | dict(given)


def _reasons(params: Mapping[str, Any]) -> bool:
    from eval_protocol._dialects import quirks_of

    model = str(params.get("model"))
    provider = model.partition("/")[0]
    when = None if provider in ("hf", "vllm", "hosted_vllm") else quirks_of(provider, model).reasons
    return when == "by default" or (
        when is not None
        and any(params.get(name) not in (None, "none") for name in ("reasoning_effort", "reasoning", "thinking"))
    )
