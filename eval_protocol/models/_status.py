"""How a rollout or its scoring ended, in the shape of google.rpc.Status."""

from enum import IntEnum, StrEnum
from typing import Any, ClassVar, Self

from pydantic import Field

from eval_protocol.models._base import Model

_Details = list[dict[str, Any]]


class TerminationReason(StrEnum):
    MAX_STEPS = "max_steps"
    CONTROL_PLANE_SIGNAL = "control_plane_signal"
    USER_STOP = "user_stop"
    SKIPPABLE_ERROR = "skippable_error"
    NON_SKIPPABLE_ERROR = "non_skippable_error"
    STOP = "stop"
    LENGTH = "length"
    TOOL_CALLS = "tool_calls"
    CONTEXT_LIMIT = "context_limit"
    TOKEN_LIMIT = "token_limit"
    TIME_LIMIT = "time_limit"


_REASONS = {reason.value: reason for reason in TerminationReason}


class ErrorInfo(Model):
    """One entry of `Status.details`."""

    REASON_TERMINATION_REASON: ClassVar[str] = "TERMINATION_REASON"
    REASON_EXTRA_INFO: ClassVar[str] = "EXTRA_INFO"
    DOMAIN: ClassVar[str] = "evalprotocol.io"

    reason: str
    domain: str
    metadata: dict[str, Any] = Field(default_factory=dict)

    def to_aip193_format(self) -> dict[str, Any]:
        return _detail(self.reason, self.domain, self.metadata)

    @classmethod
    def termination_reason(cls, reason: TerminationReason | str) -> Self:
        metadata = {"termination_reason": str(reason)}
        return cls(reason=cls.REASON_TERMINATION_REASON, domain=cls.DOMAIN, metadata=metadata)

    @classmethod
    def extra_info(cls, metadata: dict[str, Any]) -> Self:
        return cls(reason=cls.REASON_EXTRA_INFO, domain=cls.DOMAIN, metadata=metadata)


def _detail(reason: str, domain: str, metadata: dict[str, Any]) -> dict[str, Any]:
    kind = "type.googleapis.com/google.rpc.ErrorInfo"
    return {"@type": kind, "reason": reason, "domain": domain, "metadata": metadata}


class StatusCode(IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16
    FINISHED = 100
    RUNNING = 101
    SCORE_INVALID = 102
    RESPONSE_QUALITY_ERROR = 103


def _error(code: StatusCode) -> "staticmethod[..., Status]":
    def build(error_message: str, details: _Details | None = None) -> "Status":
        return Status(code=code, message=error_message, details=details or [])

    return staticmethod(build)


def _rollout_error(code: StatusCode) -> "staticmethod[..., Status]":
    def build(error_message: str, extra_info: dict[str, Any] | None = None) -> "Status":
        return Status(code=code, message=error_message, details=_extra(extra_info))

    return staticmethod(build)


def _extra(extra_info: dict[str, Any] | None) -> _Details:
    return [ErrorInfo.extra_info(extra_info).to_aip193_format()] if extra_info else []


class Status(Model):
    Code: ClassVar[type[StatusCode]] = StatusCode

    code: StatusCode
    message: str
    details: _Details = Field(default_factory=list)

    error = _error(StatusCode.INTERNAL)
    cancelled_error = _error(StatusCode.CANCELLED)
    unknown_error = _error(StatusCode.UNKNOWN)
    invalid_argument_error = _error(StatusCode.INVALID_ARGUMENT)
    deadline_exceeded_error = _error(StatusCode.DEADLINE_EXCEEDED)
    not_found_error = _error(StatusCode.NOT_FOUND)
    already_exists_error = _error(StatusCode.ALREADY_EXISTS)
    permission_denied_error = _error(StatusCode.PERMISSION_DENIED)
    resource_exhausted_error = _error(StatusCode.RESOURCE_EXHAUSTED)
    failed_precondition_error = _error(StatusCode.FAILED_PRECONDITION)
    out_of_range_error = _error(StatusCode.OUT_OF_RANGE)
    unimplemented_error = _error(StatusCode.UNIMPLEMENTED)
    internal_error = _error(StatusCode.INTERNAL)
    unavailable_error = _error(StatusCode.UNAVAILABLE)
    data_loss_error = _error(StatusCode.DATA_LOSS)
    unauthenticated_error = _error(StatusCode.UNAUTHENTICATED)

    rollout_error = _rollout_error(StatusCode.INTERNAL)
    rollout_cancelled_error = _rollout_error(StatusCode.CANCELLED)
    rollout_unknown_error = _rollout_error(StatusCode.UNKNOWN)
    rollout_invalid_argument_error = _rollout_error(StatusCode.INVALID_ARGUMENT)
    rollout_deadline_exceeded_error = _rollout_error(StatusCode.DEADLINE_EXCEEDED)
    rollout_not_found_error = _rollout_error(StatusCode.NOT_FOUND)
    rollout_already_exists_error = _rollout_error(StatusCode.ALREADY_EXISTS)
    rollout_permission_denied_error = _rollout_error(StatusCode.PERMISSION_DENIED)
    rollout_resource_exhausted_error = _rollout_error(StatusCode.RESOURCE_EXHAUSTED)
    rollout_failed_precondition_error = _rollout_error(StatusCode.FAILED_PRECONDITION)
    rollout_aborted_error = _rollout_error(StatusCode.ABORTED)
    rollout_out_of_range_error = _rollout_error(StatusCode.OUT_OF_RANGE)
    rollout_unimplemented_error = _rollout_error(StatusCode.UNIMPLEMENTED)
    rollout_internal_error = _rollout_error(StatusCode.INTERNAL)
    rollout_unavailable_error = _rollout_error(StatusCode.UNAVAILABLE)
    rollout_data_loss_error = _rollout_error(StatusCode.DATA_LOSS)
    rollout_unauthenticated_error = _rollout_error(StatusCode.UNAUTHENTICATED)

    @classmethod
    def rollout_running(cls) -> Self:
        return cls(code=StatusCode.RUNNING, message="Rollout is running")

    @classmethod
    def eval_running(cls) -> Self:
        return cls(code=StatusCode.RUNNING, message="Evaluation is running")

    @classmethod
    def eval_finished(cls) -> Self:
        return cls.finished("Evaluation finished")

    @classmethod
    def finished(cls, message: str, details: _Details | None = None) -> Self:
        return cls(code=StatusCode.FINISHED, message=message, details=details or [])

    @classmethod
    def rollout_finished(
        cls, termination_reason: TerminationReason | str | None = None, extra_info: dict[str, Any] | None = None
    ) -> Self:
        metadata = {"termination_reason": str(termination_reason)}
        why = [_detail(ErrorInfo.REASON_TERMINATION_REASON, ErrorInfo.DOMAIN, metadata)] if termination_reason else []
        return cls.finished("Rollout finished", why + _extra(extra_info))

    @classmethod
    def aborted(cls, message: str, details: _Details | None = None) -> Self:
        return cls(code=StatusCode.ABORTED, message=message, details=details or [])

    @classmethod
    def score_invalid(cls, message: str = "Score is invalid", details: _Details | None = None) -> Self:
        return cls(code=StatusCode.SCORE_INVALID, message=message, details=details or [])

    @classmethod
    def response_quality_error(cls, message: str = "Response was rejected", details: _Details | None = None) -> Self:
        return cls(code=StatusCode.RESPONSE_QUALITY_ERROR, message=message, details=details or [])

    def __hash__(self) -> int:
        return hash((self.code, self.message))

    def is_running(self) -> bool:
        return self.code == StatusCode.RUNNING

    def is_finished(self) -> bool:
        return self.code == StatusCode.FINISHED

    def is_stopped(self) -> bool:
        return self.code == StatusCode.CANCELLED

    def is_score_invalid(self) -> bool:
        return self.code == StatusCode.SCORE_INVALID

    def is_error(self) -> bool:
        """True for every kind of failure, a timeout included."""
        return 1 <= self.code <= 16 or self.code == StatusCode.RESPONSE_QUALITY_ERROR

    def get_termination_reason(self) -> TerminationReason | None:
        name = (self._detail(ErrorInfo.REASON_TERMINATION_REASON) or {}).get("termination_reason")
        return _REASONS.get(name) if isinstance(name, str) else None

    def get_extra_info(self) -> dict[str, Any] | None:
        return self._detail(ErrorInfo.REASON_EXTRA_INFO)

    def _detail(self, reason: str) -> dict[str, Any] | None:
        for detail in self.details:
            if detail.get("reason") == reason:
                return detail.get("metadata")
        return None
