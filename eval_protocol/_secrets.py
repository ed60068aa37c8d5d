"""Secrets stop at the request: parameters keep only what is evidently none, and error text loses those seen so far."""

import functools
import hashlib
import inspect
import os
import re
from collections.abc import Callable, Container, Mapping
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
_EITHER_WAY = re.compile(r"(?<!secret)(key|token|pass|signature)s?$", re.IGNORECASE)
_KEY_SHAPE = re.compile(r"(?=.*[\d-])[\w.=+/-]{12,}")
_URL = re.compile(r"://[^\s\"'<>]+")
_ADDRESS = re.compile(r"[a-zA-Z][\w+.-]{0,30}://\S+")
# Up to the last @, since a password may have one of its own.
_URL_USER = re.compile(r"(?<=://)[^/\s]+(?=@)")
_URL_PASSWORD = re.compile(r"://(?:[^/\s:]*:)?([^/\s]+)@")
_QUERY_PAIR = re.compile(r"(?<=[?&])([\w.-]+)=([^&\s\"']+)")
_QUERY_KEY = re.compile(r"(key|token|secret|signature|sig)$", re.IGNORECASE)
_PATH_PART = re.compile(r"(?<=[^/]/)[\w-]{20,}(?=[/?]|$)")
_SMALL_NUMBER = re.compile(r"\d{1,3}|true|false")
_URL_QUERY_SECRET = re.compile(r"([?&][\w-]*(?:key|token|secret|signature|sig)=)([^&\s\"']+)", re.IGNORECASE)
# Local servers are given keys such as "x" or "EMPTY". Replacing those everywhere would garble ordinary text.
_SHORTEST_SECRET = 6
_SHORTEST_SUSPECT = 8
_LONGEST_SECRET = 4096
# A table of ids among the arguments looks like so many keys.
_MOST_SUSPECTS = 1000
# A word such as "high", "DeepInfra", "Qwen2" or "GGUF", a date, or a size such as "8x22B".
_WORD = re.compile(
    r".{1,4}|\d{1,10}|[A-Z]{5,14}\d{0,2}|[A-Z]?[a-z]{2,18}(?:[A-Z][a-z]{2,})*[A-Z]{0,4}\d{0,2}|\d+(?:x\d+)?[a-zA-Z]{1,3}"
)
_MOST_MIXED_PIECES = 3

# These tell a key, which may be rotated, from a value that only looks like one and may choose the model.
_ISSUED_KEY = re.compile(r"\b(?:sk-|sk_|hf_|gsk_|xai-|fw_|gh[pous]_|github_pat_|xox[abp]-|AIza|AKIA|eyJ)[\w.=+/-]{12,}")
_KEY_START = re.compile(r"(?i)(bearer|basic|token) \S+$|sk-\S+$")
_ROUTING_WORDS = {"route", "routing", "router", "model", "deployment", "provider", "backend", "upstream", "target"}
_ROUTING_WORDS |= {"virtual", "config", "version", "variant", "region", "shard", "adapter"}
_KEY_WORDS = {"key", "token", "secret", "signature", "jwt"}
_PASSWORD_WORDS = {"pw", "pwd", "passwd", "passphrase", "secret", "password"}
_SECRET_WORDS = _KEY_WORDS | _PASSWORD_WORDS | {"pas", "auth", "credential", "cookie", "apikey", "bearer"}
_SETTING_WORDS = _ROUTING_WORDS | {"prompt", "template", "stop", "revision", "tokenizer", "image", "label", "name"}
_SETTING_WORDS |= {"grammar", "regex", "pattern", "choice", "path", "dir", "file", "folder", "content", "text"}
# What is under these is written for the model to read.
_SCHEMAS = {"tools", "tool_choice", "response_format", "guided_json", "json_schema", "structured_outputs"}
_TELLING_NAME = re.compile("|".join(["auth", "cookie", "credential", *_ROUTING_WORDS, *_KEY_WORDS, *_PASSWORD_WORDS]))

_known: frozenset[str] = frozenset()
_suspected: frozenset[str] = frozenset()
_named_in_environment: frozenset[str] = frozenset()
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


def _suspect(value: str) -> str:
    """Like `remember`, for what only looks like a secret. It may be a setting, so `redact` does not go by these."""
    global _suspected
    if _SHORTEST_SUSPECT <= len(value) <= _LONGEST_SECRET and len(_suspected) < _MOST_SUSPECTS:
        _suspected = _suspected | {value}
    return REDACTED


def scrub(text: str) -> str:
    """`text` without the secrets seen so far, those of the environment, well-known keys and its URLs' credentials."""
    return scrubber()(text)


def scrubber() -> Callable[[str], str]:
    """`scrub` as of now, for many texts: reading the environment costs more than scrubbing one."""
    return functools.partial(_without, secrets=_known.union(_suspected, *_read_environment()))


def _without(text: str, secrets: frozenset[str]) -> str:
    if "://" in text:
        text = _URL.sub(lambda url: _safe_url(url[0], _looks_secret), text)
    for secret in sorted((secret for secret in secrets if secret in text), key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return _ISSUED_KEY.sub(lambda key: key[0] if _is_plain(key[0]) else REDACTED, text)


def _read_environment() -> tuple[frozenset[str], frozenset[str]]:
    global _named_in_environment
    _named_in_environment, unnamed = _secrets_of(tuple(os.environ.items()))
    return _named_in_environment, unnamed


@functools.lru_cache(maxsize=2)
def _secrets_of(variables: tuple[tuple[str, str], ...]) -> tuple[frozenset[str], frozenset[str]]:
    """The values that their names call secrets, and those that look like one."""
    named, unnamed = set(), set()
    for name, value in variables:
        # Keys of local servers are words such as "ollama".
        if len(value) < _SHORTEST_SUSPECT or _is_path(value) or re.fullmatch("[a-z]+", value):
            continue
        if "://" in value:
            unnamed |= {found[1] for found in _URL_PASSWORD.finditer(value) if not _is_plain(found[1])}
        elif _names_a_secret(name):
            named |= {value, value.strip()}
        elif not (_is_plain(value) or _names_a_setting(name)):
            unnamed.add(value)
    return frozenset(named), frozenset(unnamed)


def redact(params: Mapping[str, Any]) -> dict[str, Any]:
    """A deep copy of parameters that is safe to store and print. What it hides is remembered for `scrub`."""
    _read_environment()
    return {name: _redact_entry(name, value, _text_by_default) for name, value in params.items()}


def redact_as_first_released(params: Mapping[str, Any]) -> dict[str, Any]:
    """To recognise what that release stored. It hides less, so the result is only compared, and never kept."""
    return {name: _redact_entry(name, value, _text_as_first_released) for name, value in params.items()}


def header_pairs(headers: Any) -> list[tuple[Any, Any]]:
    return list(headers.items() if isinstance(headers, Mapping) else map(tuple, headers))


def _redact_entry(name: object, value: Any, text: Callable[[str, str], str]) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if is_secret_name(name) or (isinstance(value, str) and _KEY_NAME.search(str(name)) and _KEY_SHAPE.fullmatch(value)):
        return _hide(value, True)
    if str(name).lower().endswith("headers") and isinstance(value, Mapping | list | tuple):
        # A gateway may take its key in a header of any name, so no header's value is kept.
        return {pair[0]: _hide(pair[-1], may_be_key(pair[0], pair[-1])) for pair in header_pairs(value)}
    if name in _SCHEMAS and text is _text_by_default:
        text = _text_of_a_setting
    if isinstance(value, Mapping):
        return {inner: _redact_entry(inner, item, text) for inner, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redact_entry(name, item, text) for item in value]
    return text(str(name), value) if isinstance(value, str) else _describe(value)


def _text_by_default(name: str, value: str) -> str:
    """Under a name that we do not know, only what reads as words, a number, a path or an address is kept."""
    if _names_a_secret(name) and not (_EITHER_WAY.search(name) and _is_plain(value)):
        return _hide(value, True)
    if _ADDRESS.fullmatch(value):
        return _without(_safe_address(value), _known)
    if _KEY_START.match(value) and not _is_plain(value.rpartition(" ")[2]):
        return _hide(value, True)
    return _text_of_a_setting(name, value) if _names_a_setting(name) or _is_plain(value) else _suspect(value)


def _text_of_a_setting(name: str, value: str) -> str:
    if len(value) < _SHORTEST_SUSPECT:
        return value
    return _without(value, _named_in_environment | (_known if "://" in value else frozenset()))


def _text_as_first_released(name: str, value: str) -> str:
    if "://" not in value:
        return value
    return _URL_QUERY_SECRET.sub(rf"\1{REDACTED}", re.sub(r"(?<=://)[^/\s@]+(?=@)", REDACTED, value))


def _safe_address(url: str) -> str:
    """Of an address that requests go to, the query keeps only numbers and what is known to route."""
    for password in _URL_PASSWORD.findall(url):
        _suspect(password)
    safe = _safe_url(url, lambda name, value: not (_names_a_setting(name) or _SMALL_NUMBER.fullmatch(value)))
    for (_, value), (_, shown) in zip(_QUERY_PAIR.findall(url), _QUERY_PAIR.findall(safe), strict=False):
        if shown != value:
            _suspect(value)
    return _PATH_PART.sub(lambda part: _suspect(part[0]) if looks_random(part[0]) else part[0], safe)


def _safe_url(url: str, hides: Callable[[str, str], bool]) -> str:
    def pair(found: re.Match[str]) -> str:
        name, value = found.groups()
        return f"{name}={REDACTED}" if _QUERY_KEY.search(name) or hides(name, value) else found[0]

    return _QUERY_PAIR.sub(pair, _URL_USER.sub(REDACTED, url))


def _looks_secret(name: str, value: str) -> bool:
    """For any address in a text, which may be a page's that a tool could not fetch."""
    return _is_query_credential(name, value) or (looks_random(value) and not _names_a_setting(name))


def _is_query_credential(name: str, value: str) -> bool:
    # Azure Functions call their key `code`.
    return _names_a_secret(name) or bool(_QUERY_KEY.search(name)) or (name == "code" and len(value) >= 12)


@functools.lru_cache(maxsize=1024)
def _names_a_secret(name: str) -> bool:
    """In any spelling, such as clientSecret, DB_PASS or signing-keys. The last word says what a value is."""
    words = [word.removesuffix("s") for word in _words(name)]
    return bool(words) and words[-1] in _SECRET_WORDS


def _names_a_setting(name: str) -> bool:
    return any(word.removesuffix("s") in _SETTING_WORDS for word in _words(name)[-1:]) or name.endswith("model_id")


def _is_plain(value: str) -> bool:
    """Whether it is evidently no key: a sentence, a path, or words and short numbers."""
    if len(value) < _SHORTEST_SUSPECT or re.search(r"\s", value.strip()) or _is_path(value):
        return True
    pieces = [piece for piece in re.findall(r"[^\W_]+", value) if piece.isascii()]
    mixed = sum(not (piece.isalpha() or piece.isdigit()) for piece in pieces)
    return mixed <= _MOST_MIXED_PIECES and all(len(piece) <= 24 and _WORD.fullmatch(piece) for piece in pieces)


def _is_path(value: str) -> bool:
    return re.match(r"(~|\.{0,2}|[A-Z]:)[/\\][^+=]*$", value) is not None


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
    return _QUERY_PAIR.sub(_unless_routing, _URL_USER.sub(REDACTED, text)) if "://" in text else text


def _unless_routing(found: re.Match[str]) -> str:
    name, value = found.groups()
    grants_access = _is_query_credential(name, value) and not _ROUTING_WORDS.intersection(_words(name))
    return f"{name}={REDACTED}" if grants_access else found[0]


@functools.lru_cache(maxsize=256)
def slow_digest(text: str) -> str:
    """For short text that may be a secret: each guess at it costs 16 MB and tens of milliseconds."""
    return hashlib.scrypt(text.encode(errors="replace"), salt=b"eval-protocol", n=2**14, r=8, p=1, dklen=6).hex()


def _hide(value: object, also_in_text: bool) -> str:
    if isinstance(value, Mapping):
        redact(value)
    elif isinstance(value, list | tuple):
        for item in value:
            _hide(item, also_in_text)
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
