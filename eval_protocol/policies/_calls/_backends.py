"""What equal parameters share across a run's rows."""

from functools import cached_property

from eval_protocol._secrets import redact
from eval_protocol.models import CompletionParams, own_copy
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


class Backends:
    """Only the latest few are kept, since a processor may give each row parameters of its own."""

    def __init__(self) -> None:
        self._latest: list[Backend] = []

    def of(self, params: CompletionParams) -> Backend:
        for backend in self._latest:
            if backend.params == params:
                return backend
        self._latest = [backend := Backend(params), *self._latest[: _KEPT - 1]]
        return backend
