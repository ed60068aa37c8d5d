"""The one layer around every policy, which puts each call on its row, charges it, or answers it from the cache."""

from eval_protocol.policies._calls._backends import Backend, Backends
from eval_protocol.policies._calls._ledger import Ledger, Replies, Request
from eval_protocol.policies._calls._meter import Allowance, Meter, Refusal
from eval_protocol.policies._calls._recorded import (
    CallScope,
    RecordedPolicy,
    create_policy,
    ledger_of,
    policy_of,
    recorded,
)

__all__ = [
    "Allowance",
    "Backend",
    "Backends",
    "CallScope",
    "Ledger",
    "Meter",
    "RecordedPolicy",
    "Refusal",
    "Replies",
    "Request",
    "create_policy",
    "ledger_of",
    "policy_of",
    "recorded",
]
