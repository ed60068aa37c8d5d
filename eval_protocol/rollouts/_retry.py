"""Which failures are tried again, and after how long."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from eval_protocol import exceptions
from eval_protocol._blame import is_transient_client_error
from eval_protocol._clock import free_if_it_fails, waiting
from eval_protocol.exceptions import ConfigurationError, EvalProtocolError, StoreError

_T = TypeVar("_T")

_LONGEST_RETRY_AFTER = 600.0
_DEFAULT_RETRYABLE: frozenset[type[Exception]] = frozenset(
    {
        OSError,
        exceptions.UnknownError,
        exceptions.DeadlineExceededError,
        exceptions.NotFoundError,
        exceptions.PermissionDeniedError,
        exceptions.ResourceExhaustedError,
        exceptions.UnavailableError,
        exceptions.UnauthenticatedError,
        exceptions.ResponseQualityError,
    }
)
_jitter_source = random.Random()


def _never(_: Exception) -> bool:
    return False


@dataclass
class BackoffConfig:
    """`max_tries` counts the first attempt. Without a `jitter`, "expo" waits up to a quarter longer, at random."""

    strategy: str = "expo"
    base_delay: float = 1.0
    max_delay: float = 60.0
    max_tries: int = 3
    jitter: Callable[[float], float] | None = None
    factor: float = 2.0
    raise_on_giveup: bool = True
    giveup_func: Callable[[Exception], bool] = _never

    def __post_init__(self) -> None:
        if self.strategy not in ("expo", "constant"):
            raise ConfigurationError(f'BackoffConfig.strategy is {self.strategy!r}; use "expo" or "constant".')
        if self.max_tries < 0:
            raise ConfigurationError(f"BackoffConfig.max_tries is {self.max_tries}; use 1 for no retries.")

    def delay(self, failures: int) -> float:
        """Seconds to wait after this many failed attempts."""
        if self.strategy == "constant":
            return self.jitter(self.base_delay) if self.jitter else self.base_delay
        delay = min(self.base_delay * self.factor ** min(failures - 1, 64), self.max_delay)
        return self.jitter(delay) if self.jitter else min(delay * _jitter_source.uniform(1, 1.25), self.max_delay)


@dataclass
class ExceptionHandlerConfig:
    retryable_exceptions: set[type[Exception]] = field(default_factory=lambda: set(_DEFAULT_RETRYABLE))
    backoff_config: BackoffConfig = field(default_factory=BackoffConfig)


def get_default_exception_handler_config() -> ExceptionHandlerConfig:
    return ExceptionHandlerConfig()


async def with_retries(attempt: Callable[[], Awaitable[_T]], config: ExceptionHandlerConfig | None) -> _T:
    """Await `attempt()` until it succeeds. An error that is given up on here is not retried again further out."""
    failures = 0
    while True:
        try:
            with free_if_it_fails():
                return await attempt()
        except Exception as error:
            config = config or ExceptionHandlerConfig()
            backoff = config.backoff_config
            failures += 1
            if failures >= backoff.max_tries or not deserves_retry(error, config):
                vars(error)["_given_up"] = True
                raise
            asked = error.retry_after if isinstance(error, EvalProtocolError) else None
            delay = max(backoff.delay(failures), min(asked or 0, _LONGEST_RETRY_AFTER))
        with waiting():
            await asyncio.sleep(delay)


def deserves_retry(error: Exception, config: ExceptionHandlerConfig) -> bool:
    return _is_retryable(error, config) and not config.backoff_config.giveup_func(error)


def _is_retryable(error: Exception, config: ExceptionHandlerConfig) -> bool:
    if isinstance(error, ConfigurationError | StoreError) or vars(error).get("_given_up"):
        return False
    if isinstance(error, EvalProtocolError) and error.permanent:
        return False
    if isinstance(error, tuple(config.retryable_exceptions)):
        return True
    return config.retryable_exceptions >= _DEFAULT_RETRYABLE and is_transient_client_error(error)
