"""Write the bundled price table from the installed genai-prices: `python tools/update_prices.py`.

The package itself would add four to the core install, and a quarter of a second to a run's start.
"""

import json
import re
from pathlib import Path

import genai_prices
from genai_prices import types
from genai_prices.data import providers

TABLE = Path(__file__).parents[1] / "eval_protocol/policies/_prices/table.json"
# OpenRouter is left out: its price depends on the route, and comes with each reply.
PROVIDERS = "anthropic aws azure cerebras deepseek fireworks google groq mistral openai together x-ai"
KINDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h", "output_reasoning")


def pattern(clause):
    """For `re.search`, on the name in lower case."""
    match clause:
        case types.ClauseEquals():
            return f"^{re.escape(clause.equals.lower())}$"
        case types.ClauseStartsWith():
            return f"^{re.escape(clause.starts_with.lower())}"
        case types.ClauseEndsWith():
            return f"{re.escape(clause.ends_with.lower())}$"
        case types.ClauseContains():
            return re.escape(clause.contains.lower())
        case types.ClauseRegex():
            return f"(?:{clause.regex})"
        case types.ClauseOr():
            return "|".join(map(pattern, clause.or_))
    return "^" + "".join(f"(?=.*(?:{pattern(part)}))" for part in clause.and_)


def rule(prices, constraint=None, **more):
    if isinstance(constraint, types.StartDateConstraint):
        more["since"] = constraint.start_date.isoformat()
    elif constraint is not None:
        assert not constraint.start_time.utcoffset()
        more["hours"] = [f"{time:%H:%M:%S}" for time in (constraint.start_time, constraint.end_time)]
    given = {kind: price for kind in KINDS if (price := getattr(prices, f"{kind}_mtok")) is not None}
    return more | {"prices": {kind: steps(price) for kind, price in given.items()}}


def steps(price):
    if isinstance(price, types.TieredPrices):
        return [float(price.base), *([tier.start, float(tier.price)] for tier in price.tiers)]
    return [float(price)]


def entry(model):
    listed = model.prices if isinstance(model.prices, list) else [types.ConditionalPrice(prices=model.prices)]
    variants = [variant for variant in model.price_variants or () if variant.when.keys() == {"service_tier"}]
    return {
        "match": pattern(model.match),
        "rules": [rule(one.prices, one.constraint) for one in listed]
        + [rule(one.prices, one.constraint, tier=one.when["service_tier"]) for one in variants],
    }


def table_text():
    """A model to a line, so that an update reads as a list of changed prices."""
    parts = [f'"source": "genai-prices {genai_prices.__version__}"']
    for provider in providers:
        if provider.id in PROVIDERS.split():
            lines = ",\n".join(json.dumps(entry(model), separators=(",", ":")) for model in provider.models)
            fallbacks = json.dumps([name for name in provider.fallback_model_providers or () if name in PROVIDERS])
            parts.append(f'"{provider.id}": {{"fallbacks": {fallbacks}, "models": [\n{lines}\n]}}')
    return "{\n" + ",\n".join(parts) + "\n}\n"


if __name__ == "__main__":
    TABLE.write_text(table_text())
