"""Whether two episodes saw the same, leaving out what differs on every run: timings, clocks and ids."""

import functools
import itertools
import random
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

_BOOKKEEPING = {"metadata", "info"}
_VARYING_WORDS = {"time", "timing", "timings", "timestamp", "elapsed", "duration", "latency", "took", "runtime", "wall"}
_VARYING_WORDS |= {"walltime", "seconds", "secs", "sec", "ms", "millis", "ns", "uuid", "pid"}
_VARYING_NAMES = re.compile(r"(episode|session|request|trace|run)_id|\w+_at")
_VARYING_TEXT = re.compile(
    r"(?<![\d.])\d{1,12}(?:\.\d{1,20})?(?:e-\d{1,3})? ?(?:[mnµu]?s|secs?|(?:milli|micro)?seconds?)\b"
    r"|\b(?:time|elapsed|duration|latency|took|runtime)\W{1,4}\d[\d.e-]{0,30}"
    r"|\b\d\d:\d\d:\d\d(?:\.\d{1,9})?|\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b|\b0x[\da-f]{6,16}\b",
    re.IGNORECASE,
)
_LONGEST_TEXT = 20_000
_MOST_ITEMS = 32


class Outcome(NamedTuple):
    """What came of a reset or a step."""

    seen: int
    reward: float
    done: bool

    @classmethod
    def of(cls, observation: Any, reward: float | None = None, done: bool = False) -> "Outcome":
        return cls(hash(repr(steady(observation))), reward or 0.0, done)

    def is_like(self, other: "Outcome") -> bool:
        """A reward may depend on how long a step took, so only its sign counts."""
        return (self.seen, self.done, self.reward > 0) == (other.seen, other.done, other.reward > 0)


def steady(value: Any) -> Any:
    """JSON, without the parts that vary by themselves."""
    if isinstance(value, dict):
        return {name: steady(item) for name, item in value.items() if not _varies(name)}
    if isinstance(value, list) and value and isinstance(value[0], dict | str):
        return list(map(steady, value))
    if isinstance(value, str) and not value.startswith("data:"):
        half = _LONGEST_TEXT // 2
        return _VARYING_TEXT.sub("", value if len(value) <= _LONGEST_TEXT else value[:half] + value[-half:])
    return value


@functools.lru_cache(1024)
def _varies(name: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return name in _BOOKKEEPING or bool(_VARYING_NAMES.fullmatch(name)) or not _VARYING_WORDS.isdisjoint(words)


def sketch(value: Any, depth: int = 4) -> Any:
    """A little of an object's insides, as JSON: enough to tell that two instances hide different secrets."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return hash(value.getstate()[1])
    if depth == 0 or callable(value):
        return None
    if hasattr(value, "bit_generator"):
        return repr(value.bit_generator.state)
    if hasattr(type(value), "flat"):
        return repr(value.flat[: _MOST_ITEMS**2].tolist())
    if isinstance(value, list | tuple | set | frozenset):
        return [sketch(item, depth - 1) for item in itertools.islice(value, _MOST_ITEMS)]
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return {str(name): sketch(item, depth - 1) for name, item in list(itertools.islice(fields.items(), _MOST_ITEMS))}
