"""Secrets stop at the request: parameters are redacted by name, and error text by the values seen so far."""

import functools
import hashlib
import inspect
import os
import re
from collections.abc import Container, Mapping
from datetime import date
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any

REDACTED = "[redacted]"

_SECRET_NAME = re.compile(
    r"api[-_]?key|(^|[-_])(secret|password|credentials?|cookie|authorization|auth)([-_]|$)"
    r"|(^|(access|api|auth|bearer|session|refresh|hf|ad|id)[-_]?)token$|(access|private|subscription)[-_]?key",
    re.IGNORECASE,
)
# Names such as `answer_key` and `stop_token` are no secrets, so for these the value decides.
_KEY_NAME = re.compile(r"[-_](key|token)$", re.IGNORECASE)
_KEY_SHAPE = re.compile(r"(?=.*[\d-])[\w.=+/-]{12,}")
_URL_USER = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_URL_QUERY_SECRET = re.compile(r"([?&][\w-]*(?:key|token|secret|signature|sig)=)([^&\s\"']+)", re.IGNORECASE)
# Local servers are given keys such as "x" or "EMPTY". Replacing those everywhere would garble ordinary text.
_SHORTEST_SECRET = 6

# These tell a key, which may be rotated, from a value that only looks like one and may choose the model.
_ISSUED_KEY = re.compile(r"\b(?:sk-|sk_|hf_|gsk_|xai-|fw_|gh[pous]_|github_pat_|xox[abp]-|AIza|AKIA|eyJ)[\w.=+/-]{12,}")
_KEY_START = re.compile(r"(?i)(bearer|basic|token) \S+$|sk-\S+$")
_ROUTING_WORDS = {"route", "routing", "router", "model", "deployment", "provider", "backend", "upstream", "target"}
_ROUTING_WORDS |= {"virtual", "config", "version", "variant", "region", "shard", "adapter"}
_KEY_WORDS = {"key", "token", "secret", "signature", "jwt"}
_PASSWORD_WORDS = {"pw", "pwd", "passwd", "passphrase", "secret", "password"}
_TELLING_NAME = re.compile("|".join(["auth", "cookie", "credential", *_ROUTING_WORDS, *_KEY_WORDS, *_PASSWORD_WORDS]))

_known: frozenset[str] = frozenset()
_last_redacted: tuple[frozenset[str], dict[str, Any]] = _known, {}


def is_secret_name(name: object) -> bool:
    return _is_secret_name(str(name))


@functools.lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def remember(secret: str) -> None:
    """Have `scrub` remove this value from now on. For "Bearer abc", the part after the scheme goes too."""
    global _known
    fresh = {part for part in (secret, secret.rpartition(" ")[2]) if len(part) >= _SHORTEST_SECRET}
    if not fresh <= _known:
        _known = _known | fresh


def is_remembered(value: str) -> bool:
    return value in _known


def scrub(text: str) -> str:
    """`text` without any remembered secret, and without the credentials of its URLs."""
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    if "://" in text and ("@" in text or "=" in text):
        text = _URL_QUERY_SECRET.sub(rf"\1{REDACTED}", _URL_USER.sub(REDACTED, text))
    return text


def redact(params: Mapping[str, Any]) -> dict[str, Any]:
    """A deep copy of completion parameters that is safe to store and print. What it hides is remembered for `scrub`."""
    return {name: _redact_entry(name, value) for name, value in params.items()}


def header_pairs(headers: Any) -> list[tuple[Any, Any]]:
    return list(headers.items() if isinstance(headers, Mapping) else map(tuple, headers))


def _redact_entry(name: object, value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if is_secret_name(name) or (isinstance(value, str) and _KEY_NAME.search(str(name)) and _KEY_SHAPE.fullmatch(value)):
        return _hide(value, True)
    if str(name).lower().endswith("headers") and isinstance(value, Mapping | list | tuple):
        # A gateway may take its key in a header of any name, so no header's value is kept.
        return {pair[0]: _hide(pair[-1], may_be_key(pair[0], pair[-1])) for pair in header_pairs(value)}
    if isinstance(value, Mapping):
        return redact(value)
    if isinstance(value, list | tuple):
        return [_redact_entry(name, item) for item in value]
    if not isinstance(value, str):
        return _describe(value)
    return scrub(value) if "://" in value else value


def _describe(value: object) -> str:
    """Clients, classes and the like are stored as text that is the same in every process."""
    if isinstance(value, type) or inspect.isfunction(value):
        return value.__qualname__
    text = repr(sorted(value, key=repr) if isinstance(value, set | frozenset) else value)
    plain = isinstance(value, set | frozenset | PurePath | Number | Enum | re.Pattern | date)
    return text if plain else f"<{type(value).__name__}>"


def may_be_key(header: object, value: object) -> bool:
    return (
        is_secret_name(header)
        or re.search("key|token", str(header), re.IGNORECASE) is not None
        or (re.fullmatch(r"(?i)(bearer|basic|token) \S+|[\w.=+-]{16,}", str(value)) is not None)
    )


def is_credential(name: str, value: str, keys: Container[str] | None = None) -> bool:
    """Whether it only grants access, so that a new value changes no result. In doubt it is not: it is then compared."""
    if _KEY_START.match(value) or _ISSUED_KEY.fullmatch(value):
        return True
    # Tables of data pass through here, and their names need no closer look.
    words = _words(name) if _TELLING_NAME.search(name.lower()) else ()
    if words and words[-1] in _ROUTING_WORDS:
        return False
    if words and (is_secret_name(name) or words[-1] in _PASSWORD_WORDS):
        return True
    if _ROUTING_WORDS.intersection(words) or " " in value:
        return False
    if _KEY_WORDS.intersection(words) and (looks_random(value) or _KEY_WORDS.intersection(_words(value))):
        return True
    return value in (keys_in_environment() if keys is None else keys) and looks_random(value)


@functools.lru_cache(maxsize=1024)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name[:200]))


def keys_in_environment() -> set[str]:
    return {value for name, value in os.environ.items() if is_secret_name(name) or _KEY_NAME.search(name)}


def looks_random(value: str) -> bool:
    """Names of models are short words and numbers. A key has a long stretch of letters and digits together."""
    if not 12 <= len(value) <= 4096 or not re.fullmatch(r"[\w.=+/-]+", value):
        return False
    return any(not (run.isalpha() or run.isdigit()) for run in re.findall(r"[^\W_]{10,}", value))


def without_keys(text: str) -> str:
    """The same text whichever keys it holds, and whichever secrets this process has seen."""
    text = _ISSUED_KEY.sub(REDACTED, text)
    return _URL_QUERY_SECRET.sub(_unless_routing, _URL_USER.sub(REDACTED, text)) if "://" in text else text


def _unless_routing(found: re.Match[str]) -> str:
    return found[0] if _ROUTING_WORDS.intersection(_words(found[1])) else found[1] + REDACTED


@functools.lru_cache(maxsize=256)
def slow_digest(text: str) -> str:
    """For short text that may be a secret: each guess at it costs 16 MB and tens of milliseconds."""
    return hashlib.scrypt(text.encode(errors="replace"), salt=b"eval-protocol", n=2**14, r=8, p=1, dklen=6).hex()


def _hide(value: object, also_in_text: bool) -> str:
    if isinstance(value, Mapping):
        redact(value)
    elif also_in_text and isinstance(value, str):
        remember(value)
    return REDACTED


def is_redacted(params: Mapping[str, Any]) -> bool:
    """Whether `redact` would change nothing. A run asks this of the same parameters several times for each row."""
    global _last_redacted
    known, last = _last_redacted
    if known is not _known or last != params:
        last = redact(params)
        _last_redacted = _known, last
    return last == params
