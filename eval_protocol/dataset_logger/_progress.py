"""What a running row has gained. The work for a turn is the same however long the episode is."""

from dataclasses import dataclass

from eval_protocol.dataset_logger._snapshot import Growth, count_turns, growth_of
from eval_protocol.dataset_logger._stored_rows import SHARED_BY_CALLS
from eval_protocol.models import POLICY, CallDelta, EvaluationRow, Spent

_CALLS_LOOKED_BACK = 8


@dataclass(slots=True)
class Progress:
    """Messages and calls are JSON, by their position."""

    messages: dict[int, str]
    calls: dict[int, str]
    growth: Growth
    spending: dict[str, Spent]


class Follower:
    """Follows one row from a whole write on."""

    def __init__(self, row: EvaluationRow, growth: Growth) -> None:
        self._growth = growth
        self._calls = 0
        self._last_was_discarded = False
        self._played: Spent | None = None
        self._others: dict[str, Spent] = {}
        self._count(row.execution_metadata.calls or [])

    def can_follow(self, row: EvaluationRow, first_new_message: int) -> bool:
        """False when the row has begun again."""
        calls = row.execution_metadata.calls or []
        if len(calls) < self._calls or (self._calls and calls[self._calls - 1].discarded != self._last_was_discarded):
            return False
        return first_new_message > 0 or not (row.messages or self._growth.message_count)

    def take(self, row: EvaluationRow, first_new_message: int) -> Progress:
        new, calls = row.messages[first_new_message:], row.execution_metadata.calls or []
        follows = self._growth.message_count == first_new_message
        turns = self._growth.turns + count_turns(new) if follows else count_turns(row.messages)
        messages = {at: message.to_json() for at, message in enumerate(new, first_new_message)}
        new_calls = {at: _call_json(calls, at) for at in range(self._calls, len(calls))}
        self._growth = growth_of(row, turns)
        self._count(calls)
        return Progress(messages, new_calls, self._growth, self._spending(row))

    def _count(self, calls: list[CallDelta]) -> None:
        for call in calls[self._calls :]:
            tokens, cost = call.usage.total_tokens if call.usage else None, call.cost
            spent = Spent(1, tokens, cost.total_cost_dollar if cost else None)
            if call.role == POLICY and not (call.discarded or call.scoring):
                self._played = spent.plus(self._played)
            else:
                self._others[call.role] = spent.plus(self._others.get(call.role))
            self._last_was_discarded = call.discarded
        self._calls = len(calls)

    def _spending(self, row: EvaluationRow) -> dict[str, Spent]:
        """`spending_of(row)`, without going over the earlier calls."""
        played, own = self._played, Spent(None, self._growth.total_tokens, self._growth.cost_dollars)
        if played is None:
            played = own if row.rollout_status.is_finished() or own != (None, None, None) else None
        elif own.total_tokens is not None:
            played = own._replace(calls=played.calls)
        return self._others | ({POLICY: played.plus(self._others.get(POLICY))} if played else {})


def _call_json(calls: list[CallDelta], at: int) -> str:
    """Parameters and tools that a recent call has too are written as that call's position."""
    call, holders = calls[at], {}
    for name in SHARED_BY_CALLS:
        value = getattr(call, name)
        for earlier in range(max(at - _CALLS_LOOKED_BACK, 0), at) if value else ():
            if getattr(calls[earlier], name) is value:
                holders[name] = earlier
    return call.model_copy(update=holders).to_json()
