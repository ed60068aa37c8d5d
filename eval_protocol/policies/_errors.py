"""What a server's refusal means: whether to try again, and what to tell the user."""

import json
import re
import time
from collections.abc import Mapping
from typing import Any

from eval_protocol import exceptions
from eval_protocol._dialects import QUIRKS, excerpt as excerpt, shows
from eval_protocol._secrets import scrub
from eval_protocol.exceptions import EvalProtocolError

# An error inside a stream has no status of its own.
_STATUSES = {"rate_limit_error": 429, "rate_limit_exceeded": 429, "invalid_request_error": 400, "invalid_prompt": 400}
_WORDS = "servers_words"
_PERMANENT: dict[int, tuple[type[EvalProtocolError], str]] = {
    401: (exceptions.UnauthenticatedError, "did not accept the key"),
    402: (exceptions.PermissionDeniedError, "says that the account has no credit"),
    403: (exceptions.PermissionDeniedError, "denied access"),
    404: (exceptions.NotFoundError, "has no such model or path"),
}
_TRANSIENT: dict[int, tuple[type[EvalProtocolError], str]] = {
    408: (exceptions.DeadlineExceededError, "timed out"),
    409: (exceptions.UnavailableError, "was busy"),
    429: (exceptions.ResourceExhaustedError, "is limiting the rate of requests"),
}


def error_for_status(
    status: int, body: str, server: str, *, headers: Mapping[str, str] | None = None, key_advice: str = ""
) -> EvalProtocolError:
    """The error for a reply that is not a success. `server` names who sent it."""
    error = _classify(status, body, server, headers or {}, key_advice)
    setattr(error, _WORDS, scrub(body))
    return error


def words_of(error: Exception) -> str:
    """The body of the reply that `error` was made from, if there was one."""
    return getattr(error, _WORDS, "")


def _classify(status: int, body: str, server: str, headers: Mapping[str, str], key_advice: str) -> EvalProtocolError:
    def message(cause: str, advice: str = "") -> str:
        return scrub(f"{server} {cause} (HTTP {status}): {excerpt(_detail(body))}\n{advice}".strip())

    if status in (400, 413, 422, 500) and shows("overflow", f"{_detail(body)} {_error_code(body)}"):
        return exceptions.ContextLengthError(message("cannot fit the conversation in its context"), permanent=True)
    if status in (400, 429, 500) and shows("no_credit", body):
        return exceptions.PermissionDeniedError(message(_PERMANENT[402][1]), permanent=True)
    if status in _TRANSIENT or status >= 500:
        kind, cause = _TRANSIENT.get(status, (exceptions.UnavailableError, "failed"))
        return kind(message(cause), retry_after=_retry_after(headers, body))
    if 300 <= status < 400:
        advice = f"Redirects are not followed, so that the key stays there. It points to {headers.get('location')}."
        return exceptions.FailedPreconditionError(message("has moved", advice), permanent=True)
    kind, cause = _PERMANENT.get(status, (exceptions.InvalidArgumentError, "rejected the request"))
    fixes = {401: key_advice, 403: key_advice, 404: "Check the model's name and base_url, which usually ends in /v1."}
    return kind(message(cause, fixes.get(status, "")), permanent=True)


def raise_embedded_error(body: Mapping[str, Any], server: str) -> None:
    """Gateways and streams report a failure inside a reply whose status was 200."""
    choices = body.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    if error := body.get("error") or choice.get("error"):
        code, kind = (str(error.get(name)) if isinstance(error, dict) else "" for name in ("code", "type"))
        status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else _STATUSES.get(code) or _STATUSES.get(kind, 500)
        raise error_for_status(status, json.dumps({"error": error}), server)


def _detail(body: str) -> str:
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return re.sub("<[^<>]*>", " ", body) if body.lstrip().startswith("<") else body
    if isinstance(found, list) and found:
        found = found[0]
    cause = ""
    for key in ("error", "detail", "message"):
        if isinstance(found, dict) and found.get(key):
            cause, found = cause or _cause(found), found[key]
    return (found if isinstance(found, str) else json.dumps(found, ensure_ascii=False)) + cause


def _cause(error: dict[str, Any]) -> str:
    """What a gateway was told by the provider behind it."""
    for path in (quirk.cause_at for quirk in QUIRKS if quirk.cause_at):
        found: Any = error
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        if found:
            return f": {found}"
    return ""


def _error_code(body: str) -> str:
    return " ".join(re.findall(r'"(?:code|type)":\s*"(\w+)"', body))


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    if not value:
        waits = (re.search(quirk.wait, body) for quirk in QUIRKS if quirk.wait)
        return next((float(found[1]) for found in waits if found), None)
    from email.utils import parsedate_to_datetime

    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
