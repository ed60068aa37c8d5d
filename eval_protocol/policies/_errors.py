"""What a server's refusal means: whether to try again, and what to tell the user."""

import json
import re
import time
from collections.abc import Mapping
from typing import Any

from eval_protocol import exceptions
from eval_protocol._dialects import excerpt as excerpt
from eval_protocol._secrets import scrub
from eval_protocol.exceptions import EvalProtocolError

_CONTEXT_OVERFLOW = re.compile(
    r"context[ _-](length|window|size|limit)|maximum (model|prompt) length|(prompt|input) is too long"
    r"|input token count.{0,40}exceeds|reduce the length of the (messages|input|prompt)|tokens \+ `max_new_tokens`",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile("insufficient_quota|billing_hard_limit")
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
    headers = headers or {}

    def message(cause: str, advice: str = "") -> str:
        return scrub(f"{server} {cause} (HTTP {status}): {excerpt(_detail(body))}\n{advice}".strip())

    if status in (400, 413, 422, 500) and _CONTEXT_OVERFLOW.search(_detail(body) + _error_code(body)):
        return exceptions.ContextLengthError(message("cannot fit the conversation in its context"), permanent=True)
    if status == 429 and _NO_CREDIT.search(body):
        return exceptions.PermissionDeniedError(message(_PERMANENT[402][1]), permanent=True)
    if status in _TRANSIENT or status >= 500:
        kind, cause = _TRANSIENT.get(status, (exceptions.UnavailableError, "failed"))
        return kind(message(cause), retry_after=_retry_after(headers))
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
        code = str(error.get("code")) if isinstance(error, dict) else ""
        status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else 500
        raise error_for_status(status, json.dumps({"error": error}), server)


def _detail(body: str) -> str:
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return re.sub("<[^<>]*>", " ", body) if body.lstrip().startswith("<") else body
    if isinstance(found, list) and found:
        found = found[0]
    for key in ("error", "detail", "message"):
        if isinstance(found, dict) and found.get(key):
            found = found[key]
    return found if isinstance(found, str) else json.dumps(found, ensure_ascii=False)


def _error_code(body: str) -> str:
    return " ".join(re.findall(r'"(?:code|type)":\s*"(\w+)"', body))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    if not value:
        return None
    from email.utils import parsedate_to_datetime

    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
