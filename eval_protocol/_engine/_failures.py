"""Putting an exception on a row: what it was, where in the user's code, and no secret."""

import traceback
from pathlib import Path

from eval_protocol._secrets import scrub
from eval_protocol._user_code import is_user_code
from eval_protocol.exceptions import EvalProtocolError
from eval_protocol.models import Status

_LONGEST_MESSAGE = 2000


def describe(error: BaseException) -> str:
    """One message. Our own errors explain themselves; others get their type and the user's line that raised them."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = scrub(str(error))[:_LONGEST_MESSAGE]
    if isinstance(error, EvalProtocolError) and text:
        return text
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    places = [f" at {Path(file).name}:{line}" for file, line in frames if is_user_code(file)]
    return f"{type(error).__name__}{places[-1] if places else ''}{': ' if text else ''}{text}"


def error_status(error: BaseException, prefix: str = "") -> Status:
    info: dict[str, object] = {"error_type": type(error).__name__}
    if isinstance(error, EvalProtocolError):
        info["status_code"] = error.status_code
    else:
        info["traceback"] = scrub("".join(traceback.format_exception(error, limit=-8)))[-2 * _LONGEST_MESSAGE :]
    return Status.rollout_error(prefix + describe(error), info)


def is_from_user_code(error: BaseException) -> bool:
    return any(is_user_code(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(error.__traceback__))


def user_traceback(error: BaseException) -> str:
    """The traceback from the user's first frame on. Only an error with no such frame shows ours."""
    entry = error.__traceback__
    while entry is not None and not is_user_code(entry.tb_frame.f_code.co_filename):
        entry = entry.tb_next
    return scrub("".join(traceback.format_exception(type(error), error, entry or error.__traceback__)))
