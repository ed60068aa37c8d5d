"""`config.policy_factory(row, params, role="policy")`, which gives a processor the models that it talks to."""

import inspect
from collections.abc import Callable
from typing import Any

from eval_protocol.models import POLICY, CompletionParams, EvaluationRow
from eval_protocol.policies import Backends, Policy, RecordedPolicy, ledger_of, recorded

PolicyFactory = Callable[..., Policy]


class SharedPolicies:
    """For a config that no run has made. Rows with equal parameters share one backend."""

    def __init__(self) -> None:
        self._backends = Backends()

    def __call__(self, row: EvaluationRow, params: CompletionParams, role: str = POLICY) -> Policy:
        return RecordedPolicy(self._backends.of(params), ledger_of(row), role)


class _WithRoles:
    def __init__(self, factory: PolicyFactory) -> None:
        self.__wrapped__ = factory

    def __call__(self, row: EvaluationRow, params: CompletionParams, role: str = POLICY) -> Policy:
        return recorded(self.__wrapped__(row, params), row, params, role)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("__wrapped__"), name)


def taking_roles(factory: PolicyFactory) -> PolicyFactory:
    """A user's factory may take only the row and the parameters."""
    try:
        inspect.signature(factory, follow_wrapped=False).bind_partial(role=POLICY)
    except (TypeError, ValueError):
        return _WithRoles(factory)
    return factory
