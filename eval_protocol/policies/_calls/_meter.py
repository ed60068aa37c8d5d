"""Counting what calls cost, pacing them, and refusing them once the money is gone.

A call that is under way is left to finish, since it will be billed. A refusal is raised through the user's code, which
may swallow it, so the meter also remembers whose call it was. The engine then aborts that row, whatever came of it.
"""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from eval_protocol._clock import waiting
from eval_protocol.exceptions import AbortedError
from eval_protocol.models import CompletionParams, EvaluationRow, Message
from eval_protocol.policies._calls._pacing import Estimate, Pace, Queue
from eval_protocol.policies._policy import Turn

# A queue moves when an estimate is corrected, and the budget may end while a call waits.
_LONGEST_NAP = 0.1
_REFUSALS_BEFORE_CANCELLING = 100
# Sums of floats fall just short: ten calls at $0.10 have spent $1.
_ROUNDING = 1e-9
_PRICE_ADVICE = "Add input_cost_per_token and output_cost_per_token to its parameters, as 0 if it is free."
# Not a meter's own, since the configs and settings that hold one can be copied.
_lock = threading.Lock()


@dataclass(frozen=True)
class Refusal:
    reason: str
    is_misuse: bool = False
    """More money would not help."""


class Allowance:
    """What the flags allow. One serves all the tests of a pytest command, or all the cases of a `run_evaluation`."""

    def __init__(self, max_cost: float | None = None, rpm: float | None = None, tpm: float | None = None) -> None:
        self.max_cost, self.rpm, self.tpm = max_cost, rpm, tpm
        self.spent = 0.0
        self._paces: dict[tuple[str, str], Pace] = {}

    @property
    def is_spent(self) -> bool:
        return self.max_cost is not None and self.spent >= self.max_cost * (1 - _ROUNDING)

    @property
    def budget_text(self) -> str:
        limit = self.max_cost or 0
        return f"${limit:,.2f}" if round(limit, 2) == limit else f"${limit:g}"

    def pace_of(self, params: CompletionParams) -> Pace | None:
        """Providers set their limits for each model, whatever its role here."""
        if not (self.rpm or self.tpm):
            return None
        key = str(params.get("model")), str(params.get("base_url") or params.get("api_base"))
        return self._paces.get(key) or self._paces.setdefault(key, Pace(self.rpm, self.tpm))


class Meter:
    """One case's use of an allowance."""

    def __init__(self, allowance: Allowance | None = None) -> None:
        self.allowance = allowance or Allowance()
        self.spent = 0.0
        self.calls = self.unpriced = 0
        self.stopped: Refusal | None = None
        """Set once a row has been held back."""
        self.on_charge: Callable[[float | None, str | None], None] | None = None
        self._closed: Refusal | None = None
        self._held: Counter[str | None] = Counter()

    def refusal(self) -> Refusal | None:
        """Why the next call would be refused."""
        if self._closed is None and self.allowance.is_spent:
            self._closed = Refusal(f"The budget of {self.allowance.budget_text} (--ep-max-cost) is spent.")
        return self._closed

    def close(self, refusal: Refusal) -> None:
        self._closed = self._closed or refusal

    def require_price(self, model: str | None, *, known: bool) -> None:
        if not known and self.allowance.max_cost is not None:
            self.close(Refusal(f"--ep-max-cost needs the price of {model}, which is unknown. {_PRICE_ADVICE}", True))

    def hold(self, rows: Iterable[EvaluationRow], refusal: Refusal) -> int:
        """These rows must not be scored. Gives the most times that this has been said of one of them."""
        ids = {row.execution_metadata.rollout_id for row in rows}
        with _lock:
            self.close(refusal)
            self.stopped = self._closed
            self._held.update(ids)
            return max((self._held[rollout_id] for rollout_id in ids), default=0)

    def holds(self, row: EvaluationRow) -> bool:
        return row.execution_metadata.rollout_id in self._held

    def refuse(self, rows: Iterable[EvaluationRow], refusal: Refusal) -> NoReturn:
        if self.hold(rows, refusal) > _REFUSALS_BEFORE_CANCELLING:
            raise asyncio.CancelledError  # It gets past `except Exception`, in a loop that would retry for ever.
        raise AbortedError(refusal.reason, permanent=True)

    async def wait_for_turn(
        self, pace: Pace, params: CompletionParams, messages: Sequence[Message], tools: Sequence[dict[str, Any]] | None
    ) -> Estimate | None:
        """It returns early when the call is to be refused."""
        estimate = None
        if pace.tokens:
            estimate = pace.estimate(messages, tools, params.get("max_tokens") or params.get("max_completion_tokens"))
            await self._wait(pace.tokens, estimate.total)
        if pace.requests:
            await self._wait(pace.requests, 1)
        return estimate

    async def _wait(self, queue: Queue, units: float) -> None:
        if self.refusal():
            return
        place = queue.join(units)
        if queue.seconds_until(place) > 0:
            with waiting():
                while (left := queue.seconds_until(place)) > 0 and not self.refusal():
                    await asyncio.sleep(min(left, _LONGEST_NAP))

    def charge(self, dollars: float | None, model: str | None) -> None:
        with _lock:
            self.calls += 1
            self.unpriced += dollars is None
            self.spent += dollars or 0
            self.allowance.spent += dollars or 0
        if dollars is None and self.allowance.max_cost is not None:
            problem = f"--ep-max-cost cannot be kept: a reply of {model} came without the usage or price to cost it."
            self.close(Refusal(problem, is_misuse=True))
        if self.on_charge:
            self.on_charge(dollars, model)

    def charge_own_client(self, row: EvaluationRow) -> None:
        """A processor that calls a model by itself is charged what it notes, and can be stopped only between rows."""
        execution = row.execution_metadata
        if not execution.calls and (execution.usage or execution.cost_metrics):
            cost = execution.cost_metrics
            self.charge(cost.total_cost_dollar if cost else None, "the processor's own client")
            if refusal := self.refusal():
                self.hold([], refusal)


def dollars_of(turn: Turn) -> float | None:
    return turn.cost.total_cost_dollar if turn.cost else None
