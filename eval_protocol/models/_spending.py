"""What rows spent on models, by role."""

from typing import NamedTuple

from eval_protocol.models._calls import POLICY
from eval_protocol.models._experiment import Summary
from eval_protocol.models._row import EvaluationRow
from eval_protocol.models._usage import CostMetrics, RoleUsage, Usage, add_known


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


def spending_of(row: EvaluationRow) -> dict[str, Spent]:
    """Each role's share of a row, discarded attempts included."""
    execution = row.execution_metadata
    roles: dict[str, Spent] = {}
    played = None
    for call in execution.calls or ():
        spent = _spent(1, call.usage, call.cost)
        if call.is_played:
            played = spent.plus(played)
        else:
            roles[call.role] = spent.plus(roles.get(call.role))
    # The row's own figures also cover a processor with a client of its own, and rows from before calls were kept.
    own = _spent(None, execution.usage, execution.cost_metrics)
    if played is None:
        played = own if row.rollout_status.is_finished() or own != (None, None, None) else None
    elif own.total_tokens is not None and own.total_tokens >= (played.total_tokens or 0):
        played = own._replace(calls=played.calls)
    if played is not None:
        roles[POLICY] = played.plus(roles.get(POLICY))
    return roles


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
