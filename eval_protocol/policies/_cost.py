"""What a turn cost. An unknown price is None, never 0."""

import functools
import importlib.util
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import CostMetrics, Usage
from eval_protocol.policies._params import is_number, take_number

_INPUT, _OUTPUT, _CACHED = "input_cost_per_token", "output_cost_per_token", "cache_read_input_token_cost"
_TIER = re.compile(rf"{_INPUT}(_above_(\d+)k_tokens)")

Prices = Mapping[str, Any]
"""Dollars per token, under LiteLLM's names."""


def take_prices(params: dict[str, Any]) -> Prices:
    """The prices that the user gave, if any. They are removed from `params`."""
    given = {name: take_number(params, name, zero=True) for name in (_INPUT, _OUTPUT, _CACHED)}
    prices = {name: price for name, price in given.items() if price is not None}
    if prices and not (_INPUT in prices and _OUTPUT in prices):
        raise ConfigurationError(f"Give both {_INPUT} and {_OUTPUT}, or no price.")
    return prices


def listed_prices(prefix: str, name: str) -> Prices:
    """A model's entry in the price table of an installed LiteLLM."""
    table = _litellm_table()
    entry: Prices = table.get(f"{prefix}/{name}") or table.get(name) or {}
    return entry if entry.get("litellm_provider") == prefix else {}


def cost_of(usage: Usage | None, given: Prices, reported: object, listed: Prices) -> CostMetrics | None:
    """By the user's prices, else the total that the provider reported, else the listed prices."""
    if not given and is_number(reported):
        return CostMetrics.model_validate({"total_cost_dollar": reported})
    prices = given or listed
    if usage is None or not (is_number(prices.get(_INPUT)) and is_number(prices.get(_OUTPUT))):
        return None
    prices = _for_length(prices, usage.prompt_tokens)
    details = getattr(usage, "prompt_tokens_details", None)
    cached = details["cached_tokens"] if isinstance(details, dict) and is_number(details.get("cached_tokens")) else 0
    input_cost = (usage.prompt_tokens - cached) * prices[_INPUT] + cached * prices.get(_CACHED, prices[_INPUT])
    # Some providers count reasoning in the total only, and bill it as output.
    output_cost = max(usage.completion_tokens, usage.total_tokens - usage.prompt_tokens) * prices[_OUTPUT]
    return CostMetrics(input_cost=input_cost, output_cost=output_cost, total_cost_dollar=input_cost + output_cost)


def _for_length(prices: Prices, prompt_tokens: int) -> Prices:
    tiers = [(int(tier[2]) * 1000, tier[1]) for name in prices if (tier := _TIER.fullmatch(name))]
    _, suffix = max((tier for tier in tiers if prompt_tokens > tier[0]), default=(0, ""))
    return {name: prices.get(name + suffix, prices[name]) for name in (_INPUT, _OUTPUT, _CACHED) if name in prices}


@functools.cache
def _litellm_table() -> dict[str, Any]:
    # Importing LiteLLM takes seconds, and fetches a newer table from the internet.
    spec = importlib.util.find_spec("litellm")
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json") if spec and spec.origin else None
    return json.loads(path.read_bytes()) if path and path.exists() else {}
