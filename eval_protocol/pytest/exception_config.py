"""An import path that existing eval files use."""

from eval_protocol.rollouts import BackoffConfig, ExceptionHandlerConfig, get_default_exception_handler_config

__all__ = ["BackoffConfig", "ExceptionHandlerConfig", "get_default_exception_handler_config"]
