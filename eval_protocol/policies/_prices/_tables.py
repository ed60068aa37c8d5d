"""Looking a model up. Nothing is fetched."""

import functools
import importlib.util
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from eval_protocol.policies._prices._rules import Prices, Rule

LITELLM_NAMES = {
    "input_cost_per_token": "input",
    "output_cost_per_token": "output",
    "cache_read_input_token_cost": "cache_read",
    "cache_creation_input_token_cost": "cache_write",
    "cache_creation_input_token_cost_above_1hr": "cache_write_1h",
    "output_cost_per_reasoning_token": "output_reasoning",
}
_LITELLM_FIELD = re.compile(rf"({'|'.join(LITELLM_NAMES)})(?:_above_(\d+)k_tokens)?(?:_(flex|priority))?")
_IN_THE_TABLE = {
    "bedrock": "aws",
    "fireworks_ai": "fireworks",
    "gemini": "google",
    "together_ai": "together",
    "vertex_ai": "google",
    "xai": "x-ai",
}


@functools.lru_cache(maxsize=256)
def bundled_prices(prefix: str, name: str) -> Prices:
    table, own = _bundled_table(), _IN_THE_TABLE.get(prefix, prefix)
    for provider in (own, *table[own]["fallbacks"]) if isinstance(table.get(own), dict) else ():
        for model in table[provider]["models"]:
            if re.search(model["match"], name.lower()):
                return _if_whole([_rule(**rule) for rule in model["rules"]])
    return ()


def _rule(prices: dict[str, list[Any]], **when: Any) -> Rule:
    """The table has dollars for a million tokens: a base price, and then the steps above it."""
    steps = {kind: [(-1, base), *higher] for kind, (base, *higher) in prices.items()}
    return Rule({kind: [(above, price / 1e6) for above, price in listed] for kind, listed in steps.items()}, **when)


def litellm_prices(prefix: str, name: str) -> Prices:
    table = _litellm_table()
    entry = table.get(f"{prefix}/{name}") or table.get(name) or {}
    if entry.get("litellm_provider") != prefix:
        return ()
    tiers: dict[str | None, dict[str, list[tuple[float, float]]]] = defaultdict(dict, {None: {}})
    for field, price in entry.items():
        if (found := _LITELLM_FIELD.fullmatch(field)) and isinstance(price, int | float):
            above = int(found[2]) * 1000 if found[2] else -1
            tiers[found[3]].setdefault(LITELLM_NAMES[found[1]], []).append((above, price))
    return _if_whole(
        [
            Rule({kind: sorted(steps) for kind, steps in kinds.items() if min(steps)[0] < 0}, tier=tier)
            for tier, kinds in tiers.items()
        ]
    )


def _if_whole(rules: Prices) -> Prices:
    return rules if any(rule.prices.keys() >= {"input", "output"} for rule in rules if rule.tier is None) else ()


@functools.cache
def _bundled_table() -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name("table.json").read_bytes()))


@functools.cache
def _litellm_table() -> dict[str, Any]:
    # Importing LiteLLM takes seconds, and fetches a newer table from the internet.
    spec = importlib.util.find_spec("litellm")
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json") if spec and spec.origin else None
    return json.loads(path.read_bytes()) if path and path.exists() else {}
