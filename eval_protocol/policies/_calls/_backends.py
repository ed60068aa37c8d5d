"""What equal parameters share across a run's rows."""

from functools import cached_property

from eval_protocol._secrets import redact
from eval_protocol.models import CompletionParams, own_copy
from eval_protocol.policies._calls._meter import Meter
from eval_protocol.policies._policy import Policy
from eval_protocol.policies._resolve import resolve_policy

_KEPT = 8


class Backend:
    def __init__(self, params: CompletionParams) -> None:
        self.params: CompletionParams = own_copy(dict(params))
        self.shown = redact(params)
        self.model = None if params.get("model") is None else str(self.shown["model"])

    @cached_property
    def policy(self) -> Policy:
        """Made when it is first needed, so that a run which is replayed whole needs no key and loads no model."""
        return resolve_policy(self.params)

    @property
    def is_free(self) -> bool:
        """It runs in this process, so nobody sends a bill."""
        return (self.model or "").startswith("hf/")

    @property
    def has_price(self) -> bool:
        """Whether its replies can be expected to have a cost. OpenRouter reports its own."""
        listed = getattr(self.policy, "has_price", False)
        return listed or self.is_free or "openrouter" in (self.model or "").split("/")[:2]


class Backends:
    """Only the latest few are kept, since a processor may give each row parameters of its own."""

    def __init__(self, meter: Meter | None = None) -> None:
        self.meter = meter or Meter()
        self._latest: list[Backend] = []

    def of(self, params: CompletionParams) -> Backend:
        for backend in self._latest:
            if backend.params == params:
                return backend
        self._latest = [backend := Backend(params), *self._latest[: _KEPT - 1]]
        return backend
