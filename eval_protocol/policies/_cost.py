"""What a turn cost. An unknown price is None, never 0."""

from datetime import UTC, datetime
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CostMetrics, Usage
from eval_protocol.policies._params import is_number, take_number
from eval_protocol.policies._prices import (
    LITELLM_NAMES,
    Prices as Prices,
    Rule,
    bundled_prices,
    litellm_prices,
    rates_of,
)


def take_prices(params: dict[str, Any]) -> Prices:
    """The prices that the user gave, if any. They are removed from `params`."""
    given = {kind: take_number(params, name, zero=True) for name, kind in LITELLM_NAMES.items()}
    prices = {kind: [(-1.0, price)] for kind, price in given.items() if price is not None}
    if prices and not prices.keys() >= {"input", "output"}:
        raise ConfigurationError("Give both input_cost_per_token and output_cost_per_token, or no price.")
    return [Rule(prices)] if prices else ()


def listed_prices(prefix: str, name: str) -> Prices:
    """The provider's own, for a model at its own address."""
    return bundled_prices(prefix, name) or litellm_prices(prefix, name)


def cost_of(usage: Usage | None, given: Prices, reported: object, listed: Prices) -> CostMetrics | None:
    """By the user's prices, else the total that the provider reported, else the listed prices."""
    if not given and is_number(reported):
        return CostMetrics.model_validate({"total_cost_dollar": reported})
    if usage is None or not (given or listed):
        return None
    extra = usage.model_extra or {}
    tier = None if given else extra.get("service_tier")
    rates = rates_of(given or listed, usage.prompt_tokens, tier, datetime.now(UTC))
    if not rates.keys() >= {"input", "output"}:
        return None
    input_cost, output_cost = _input_cost(usage, extra, rates), _output_cost(usage, extra, rates)
    return CostMetrics(input_cost=input_cost, output_cost=output_cost, total_cost_dollar=input_cost + output_cost)


def _input_cost(usage: Usage, extra: dict[str, Any], rates: dict[str, float]) -> float:
    details = extra.get("prompt_tokens_details")
    read, for_an_hour = _count(details, "cached_tokens"), _count(details, "cache_write_1h_tokens")
    # The second is LiteLLM's name.
    written = _count(details, "cache_write_tokens") or _count(extra, "cache_creation_input_tokens")
    write_rate = rates.get("cache_write", rates["input"])
    return (
        max(usage.prompt_tokens - read - written, 0) * rates["input"]
        + read * rates.get("cache_read", rates["input"])
        + (written - for_an_hour) * write_rate
        + for_an_hour * rates.get("cache_write_1h", write_rate)
    )


def _output_cost(usage: Usage, extra: dict[str, Any], rates: dict[str, float]) -> float:
    # Some providers count reasoning in the total only, and bill it as output.
    output = max(usage.completion_tokens, usage.total_tokens - usage.prompt_tokens)
    reasoning = min(_count(extra.get("completion_tokens_details"), "reasoning_tokens"), output)
    return (output - reasoning) * rates["output"] + reasoning * rates.get("output_reasoning", rates["output"])


def _count(details: object, name: str) -> float:
    return max(details[name], 0) if isinstance(details, dict) and is_number(details.get(name)) else 0
