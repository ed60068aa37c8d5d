"""What a running row has gained. The work for a turn is the same however long the episode is."""

from dataclasses import dataclass

from eval_protocol.dataset_logger._snapshot import Growth, count_turns, growth_of
from eval_protocol.dataset_logger._stored_rows import SHARED_BY_CALLS
from eval_protocol.models import CallDelta, CallTotals, EvaluationRow, Spent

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
        self._totals = CallTotals()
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
        return Progress(messages, new_calls, self._growth, self._totals.by_role(row))

    def _count(self, calls: list[CallDelta]) -> None:
        self._totals.add(calls[self._calls :])
        self._calls, self._last_was_discarded = len(calls), bool(calls) and calls[-1].discarded


def _call_json(calls: list[CallDelta], at: int) -> str:
    """Parameters and tools that a recent call has too are written as that call's position."""
    call, holders = calls[at], {}
    for name in SHARED_BY_CALLS:
        value = getattr(call, name)
        for earlier in range(max(at - _CALLS_LOOKED_BACK, 0), at) if value else ():
            if getattr(calls[earlier], name) is value:
                holders[name] = earlier
    return call.model_copy(update=holders).to_json()
