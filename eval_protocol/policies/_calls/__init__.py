"""The one layer around every policy, which puts each call on its row and lets a run answer it from the cache."""

from eval_protocol.policies._calls._backends import Backend, Backends
from eval_protocol.policies._calls._ledger import Ledger, Replies, Request
from eval_protocol.policies._calls._recorded import (
    CallScope,
    RecordedPolicy,
    create_policy,
    ledger_of,
    policy_of,
    recorded,
)

__all__ = [
    "Backend",
    "Backends",
    "CallScope",
    "Ledger",
    "RecordedPolicy",
    "Replies",
    "Request",
    "create_policy",
    "ledger_of",
    "policy_of",
    "recorded",
]
