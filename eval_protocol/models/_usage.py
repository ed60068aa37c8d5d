"""Tokens and dollars, and adding them up. A total that left out a part would look real, so it is unknown instead."""

from typing import TypeVar

from pydantic import ConfigDict

from eval_protocol.models._base import Model

_N = TypeVar("_N", int, float)


class Usage(Model):
    model_config = ConfigDict(from_attributes=True, extra="allow")

    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0


class CostMetrics(Model):
    """Dollars. None means that the price is unknown."""

    input_cost: float | None = None
    output_cost: float | None = None
    total_cost_dollar: float | None = None


class RoleUsage(Model):
    """What the calls of one role came to. None means unknown."""

    calls: int | None = None
    total_tokens: int | None = None
    cost_dollars: float | None = None


def add_known(a: _N | None, b: _N | None) -> _N | None:
    return None if a is None or b is None else a + b


def add_usage(a: Usage | None, b: Usage | None) -> Usage | None:
    if a is None or b is None:
        return None
    return Usage(
        prompt_tokens=a.prompt_tokens + b.prompt_tokens,
        completion_tokens=a.completion_tokens + b.completion_tokens,
        total_tokens=a.total_tokens + b.total_tokens,
    )


def add_cost(a: CostMetrics | None, b: CostMetrics | None) -> CostMetrics | None:
    if a is None or b is None:
        return None
    return CostMetrics(**{name: add_known(getattr(a, name), getattr(b, name)) for name in CostMetrics.model_fields})
