"""What rows spent on models, by role."""

from collections.abc import Iterable
from typing import NamedTuple

from eval_protocol.models._calls import POLICY, CallDelta
from eval_protocol.models._experiment import Summary
from eval_protocol.models._row import EvaluationRow
from eval_protocol.models._usage import CostMetrics, RoleUsage, Usage, add_known

DISCARDED = "discarded"
"""Failed attempts cost money too, but no role is dearer for having met an outage."""


class Spent(NamedTuple):
    """A `RoleUsage` that is cheap to make for every row."""

    calls: int | None
    total_tokens: int | None
    cost_dollars: float | None

    def plus(self, other: "Spent | None") -> "Spent":
        if other is None:
            return self
        # Some servers leave usage out now and then. Tokens are then those that were reported; a cost is never partial.
        tokens = [count for count in (self.total_tokens, other.total_tokens) if count is not None]
        return Spent(
            add_known(self.calls, other.calls),
            sum(tokens) if tokens else None,
            add_known(self.cost_dollars, other.cost_dollars),
        )


def _spent(calls: int | None, usage: Usage | None, cost: CostMetrics | None) -> Spent:
    return Spent(calls, usage.total_tokens if usage else None, cost.total_cost_dollar if cost else None)


class CallTotals:
    """A row's spending, kept up as its calls arrive."""

    __slots__ = ("_others", "_played")

    def __init__(self) -> None:
        self._played: Spent | None = None
        self._others: dict[str, Spent] = {}

    def add(self, calls: Iterable[CallDelta]) -> None:
        for call in calls:
            spent = _spent(1, call.usage, call.cost)
            if call.is_played:
                self._played = spent.plus(self._played)
            else:
                role = DISCARDED if call.discarded else call.role
                self._others[role] = spent.plus(self._others.get(role))

    def by_role(self, row: EvaluationRow) -> dict[str, Spent]:
        # The row's own figures also cover a processor with a client of its own, and rows from before calls were kept.
        played, own = self._played, _spent(None, row.execution_metadata.usage, row.execution_metadata.cost_metrics)
        if played is None:
            played = own if own != (None, None, None) or row.rollout_status.is_finished() else None
        elif own.total_tokens is not None and own.total_tokens >= (played.total_tokens or 0):
            played = Spent(played.calls, own.total_tokens, own.cost_dollars)
        return dict(self._others) if played is None else self._others | {POLICY: played.plus(self._others.get(POLICY))}


def spending_of(row: EvaluationRow) -> dict[str, Spent]:
    """Each role's share of a row."""
    totals = CallTotals()
    totals.add(row.execution_metadata.calls or ())
    return totals.by_role(row)


def add_spending(total: dict[str, Spent], more: dict[str, Spent]) -> None:
    for role, spent in more.items():
        total[role] = spent.plus(total.get(role))


def note_spending(summary: Summary, total: dict[str, Spent]) -> None:
    """Set the summary's tokens and costs."""
    roles = sorted(total, key=lambda role: (role != POLICY, role))
    summary.usage_by_role = {role: RoleUsage(**total[role]._asdict()) for role in roles}
    _, summary.total_tokens, summary.cost_dollars = total.get(POLICY, (None, None, None))
    costs = [spent.cost_dollars for spent in total.values() if spent.cost_dollars is not None]
    summary.total_cost_dollars = sum(costs) if costs and len(costs) == len(total) else None
