"""Providers' list prices, read from files: ours, which tools/update_prices.py writes, and an installed LiteLLM's."""

from eval_protocol.policies._prices._rules import Prices, Rule, rates_of
from eval_protocol.policies._prices._tables import LITELLM_NAMES, bundled_prices, litellm_prices

__all__ = ["LITELLM_NAMES", "Prices", "Rule", "bundled_prices", "litellm_prices", "rates_of"]
