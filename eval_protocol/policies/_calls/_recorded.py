"""Policies that record their calls, and finding the row that a call is made for."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from eval_protocol.actions import Constraint
from eval_protocol.exceptions import ConfigurationError
from eval_protocol.models import POLICY, CompletionParams, EvaluationRow, Message
from eval_protocol.policies._calls._backends import Backend, Backends
from eval_protocol.policies._calls._ledger import Ledger, Request
from eval_protocol.policies._calls._meter import dollars_of
from eval_protocol.policies._policy import Policy, Turn


class CallScope:
    """Calls made inside it, and in tasks started inside it, are for these rows."""

    def __init__(self, ledgers: Sequence[Ledger]) -> None:
        self.ledgers = ledgers
        self._is_held = False

    def __enter__(self) -> None:
        self._token = _scope.set(self)

    def __exit__(self, *exc_info: object) -> None:
        _scope.reset(self._token)

    def find(self, mark: object) -> Ledger | None:
        """A call that cannot be traced to one of several rows goes on the first, so that it is counted once."""
        ledger = self.ledgers[0] if len(self.ledgers) == 1 else self._by_mark.get(mark, self.ledgers[0])
        return ledger if ledger.is_open else None

    def newly_held(self) -> Sequence[Ledger]:
        """A refusal may spoil any of its rows, since a processor can share a policy or a task among them."""
        was_held, self._is_held = self._is_held, True
        return self.ledgers[:1] if was_held else self.ledgers

    @cached_property
    def _by_mark(self) -> dict[object, Ledger]:
        """By rollout id, and by the identity of the row's list of messages."""
        by_id: dict[object, Ledger] = {ledger.row.execution_metadata.rollout_id: ledger for ledger in self.ledgers}
        return by_id | {id(ledger.row.messages): ledger for ledger in self.ledgers}


@dataclass(slots=True)
class _OuterCall:
    """A call of a policy of the user's own, which may in turn call ours."""

    ledger: Ledger
    role: str
    passed_on: bool = False


_scope: ContextVar[CallScope | None] = ContextVar("eval_protocol_call_scope", default=None)
_outer: ContextVar[_OuterCall | None] = ContextVar("eval_protocol_outer_call", default=None)


class RecordedPolicy:
    """`own` answers in place of the backend. Its parameters do not say what it does, so it is never replayed."""

    def __init__(self, backend: Backend, ledger: Ledger | None, role: str | None, own: Policy | None = None) -> None:
        if role is not None and not (isinstance(role, str) and role.strip()):
            raise ConfigurationError(f'role is {role!r}; use a name such as "user" or "judge".')
        self.ledger = ledger
        self._backend = backend
        self._role = role
        self._own = own
        if ledger and (refusal := ledger.backends.meter.stopped):
            ledger.backends.meter.refuse([ledger.row], refusal)  # Before an environment is started for nothing.
        if own is None and (ledger is None or ledger.replies is None):
            backend.policy  # noqa: B018 - bad parameters are refused now

    async def complete(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None = None,
        *,
        constraint: Constraint | None = None,
    ) -> Turn:
        outer, scope = _outer.get(), _scope.get()
        ledger = self.ledger or (outer.ledger if outer else scope.find(id(messages)) if scope else None)
        if ledger is None:
            if scope and scope.ledgers and self._own is None:  # Its row has ended, but the run pays for it.
                return await self._send_metered(scope.ledgers[0], messages, tools, constraint)
            return await self._send(messages, tools, constraint)
        role = self._role or (outer.role if outer else "judge" if ledger.scoring else "other")
        asked = ledger.ask(Request(role, self._backend, messages, tools, constraint))
        cached = False
        if self._own is not None:
            _admit(ledger)
            token = _outer.set(call := _OuterCall(ledger, role))
            try:
                turn = await self._send(messages, tools, constraint)
            finally:
                _outer.reset(token)
            if not call.passed_on:
                ledger.backends.meter.charge(dollars_of(turn), self._backend.model or type(self._own).__name__)
                ledger.add(asked, turn, cached=False)
        else:
            send = partial(self._send_metered, ledger, messages, tools, constraint)
            turn, cached = await ledger.replies.answer(asked.request, send) if ledger.replies else (await send(), False)
            ledger.add(asked, turn, cached=cached)
        if outer and outer.role == role:
            outer.passed_on = True
        return turn

    async def _send_metered(
        self,
        ledger: Ledger,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]] | None,
        constraint: Constraint | None,
    ) -> Turn:
        meter, backend, estimate = ledger.backends.meter, self._backend, None
        if meter.allowance.max_cost is not None and not meter.refusal():
            meter.require_price(backend.model, known=backend.has_price)
        if pace := meter.allowance.pace_of(backend.params):
            checked = [m if isinstance(m, Message) else Message.model_validate(m) for m in messages]
            estimate = await meter.wait_for_turn(pace, backend.params, checked, tools)
        _admit(ledger)
        turn = await self._send(messages, tools, constraint)
        dollars = dollars_of(turn)
        meter.charge(0 if dollars is None and backend.is_free else dollars, backend.model)
        if pace and estimate and turn.usage:
            pace.settle(estimate, turn.usage.total_tokens)
        return turn

    async def _send(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] | None, constraint: Constraint | None
    ) -> Turn:
        policy = self._backend.policy if self._own is None else self._own
        # A policy of the user's own need not know of constraints.
        if constraint:
            return await policy.complete(messages, tools, constraint=constraint)
        return await policy.complete(messages, tools)


def _admit(ledger: Ledger) -> None:
    meter, scope = ledger.backends.meter, _scope.get()
    if refusal := meter.refusal():
        meter.refuse([one.row for one in (ledger, *(scope.newly_held() if scope else ()))], refusal)


def create_policy(completion_params: CompletionParams, *, role: str | None = None) -> Policy:
    """The policy for `completion_params["model"]`, which is `provider/name`. Nothing is loaded or contacted yet.

    During a run, each call goes on the row that is being played or scored. Without a `role` it counts as "judge" in a
    scorer, and as "other" anywhere else.
    """
    return RecordedPolicy(Backend(completion_params), None, role)


def ledger_of(row: EvaluationRow, *, scoring: bool = False) -> Ledger:
    """Outside a run, calls are simply added to the row."""
    scope = _scope.get()
    return (scope and scope.find(row.execution_metadata.rollout_id)) or Ledger(row, Backends(), scoring=scoring)


def policy_of(ledger: Ledger, params: CompletionParams, role: str) -> Policy:
    return RecordedPolicy(ledger.backends.of(params), ledger, role)


def recorded(policy: Policy, row: EvaluationRow, params: CompletionParams, role: str = POLICY) -> Policy:
    """Any policy, with its calls put on `row`."""
    if isinstance(policy, RecordedPolicy) and policy.ledger is not None:
        return policy
    ledger = ledger_of(row)
    return RecordedPolicy(ledger.backends.of(params), ledger, role, policy)
