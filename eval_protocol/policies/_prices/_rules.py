"""A model's prices may depend on the date, the hour, the service tier and the length of the prompt."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

_STANDARD_TIERS = (None, "default", "standard", "auto", "on_demand")


@dataclass(frozen=True)
class Rule:
    prices: Mapping[str, Sequence[tuple[float, float]]]
    """For each kind of token: above how many prompt tokens a price holds, and the dollars for one. Ascending."""
    since: str = ""
    hours: Sequence[str] | None = None
    """From and to, in UTC."""
    tier: str | None = None

    def holds_at(self, now: datetime) -> bool:
        if self.hours is None:
            return not self.since or now.date().isoformat() >= self.since
        (start, end), time = self.hours, now.time().isoformat()
        return start <= time < end if start <= end else not end <= time < start


Prices = Collection[Rule]
"""Empty when they are unknown. The last standard rule that holds counts, under the first one of the reply's tier."""


def rates_of(prices: Prices, prompt_tokens: int, tier: object, now: datetime) -> dict[str, float]:
    """Dollars for one token of each kind. Empty for a tier whose price is not listed."""
    holding = [rule for rule in prices if rule.holds_at(now)]
    listed = dict(next((rule for rule in reversed(holding) if rule.tier is None), next(iter(prices))).prices)
    if tier not in _STANDARD_TIERS:
        if not (of_tier := [rule for rule in holding if rule.tier == tier]):
            return {}
        for rule in reversed(of_tier):
            listed |= rule.prices
    return {kind: [price for above, price in steps if prompt_tokens > above][-1] for kind, steps in listed.items()}
