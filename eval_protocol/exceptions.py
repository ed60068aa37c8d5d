"""Errors. Each carries the status code that it stands for, and names the bad value and the fix."""

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "ConfigurationError",
    "ContextLengthError",
    "DataLossError",
    "DatasetError",
    "DeadlineExceededError",
    "EvalProtocolError",
    "FailedPreconditionError",
    "InternalError",
    "InvalidArgumentError",
    "MissingDependencyError",
    "NotFoundError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "ResponseQualityError",
    "StoreError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
    "UnreachableError",
    "exception_for_status_code",
]


class EvalProtocolError(Exception):
    """The base of every error that this package raises.

    `retry_after` is the wait, in seconds, that a server asked for. A `permanent` error is never retried.
    """

    status_code: int = 2
    retry_after: float | None = None
    permanent: bool = False

    def __init__(self, message: str = "", *, retry_after: float | None = None, permanent: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.permanent = permanent


class CancelledError(EvalProtocolError):
    status_code = 1


class UnknownError(EvalProtocolError):
    status_code = 2


class InvalidArgumentError(EvalProtocolError):
    status_code = 3


class DeadlineExceededError(EvalProtocolError):
    status_code = 4


class NotFoundError(EvalProtocolError):
    status_code = 5


class AlreadyExistsError(EvalProtocolError):
    status_code = 6


class PermissionDeniedError(EvalProtocolError):
    status_code = 7


class ResourceExhaustedError(EvalProtocolError):
    status_code = 8


class FailedPreconditionError(EvalProtocolError):
    status_code = 9


class AbortedError(EvalProtocolError):
    status_code = 10


class OutOfRangeError(EvalProtocolError):
    status_code = 11


class UnimplementedError(EvalProtocolError):
    status_code = 12


class InternalError(EvalProtocolError):
    status_code = 13


class UnavailableError(EvalProtocolError):
    status_code = 14


class DataLossError(EvalProtocolError):
    status_code = 15


class UnauthenticatedError(EvalProtocolError):
    status_code = 16


_ERRORS_BY_CODE = {error.status_code: error for error in EvalProtocolError.__subclasses__()}


class ResponseQualityError(EvalProtocolError):
    """Raise it from a post-processor to have the rollout tried again."""

    status_code = 103


class ContextLengthError(OutOfRangeError):
    """The conversation does not fit in the model's context."""


class UnreachableError(UnavailableError):
    """No connection could be made to a model or an environment."""


class ConfigurationError(EvalProtocolError, ValueError):
    """The eval asks for something that no row can get, so the run stops at once."""

    status_code = 9


class MissingDependencyError(ConfigurationError, ImportError):
    """An optional package is needed. The message says what to install."""


class DatasetError(EvalProtocolError, ValueError):
    """A dataset is empty, malformed or ambiguous. The message has the file, the line and the cause."""

    status_code = 3


class StoreError(EvalProtocolError):
    """Rows cannot be read or written, so the run stops at once."""

    status_code = 15


def exception_for_status_code(code: int, message: str = "") -> EvalProtocolError | None:
    """The error that a status code stands for, or None when the code is not a failure."""
    error = ResponseQualityError if code == ResponseQualityError.status_code else _ERRORS_BY_CODE.get(code)
    return error(message) if error else None
