"""Spreading one model's requests evenly over the minute. Callers may be on any thread and any loop."""

import json
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from eval_protocol.models import Message

_CHARACTERS_PER_TOKEN = 4
_WEIGHT_OF_THE_LATEST = 0.2
_lock = threading.Lock()


class Queue:
    """Lets so many units pass in a minute, in the order of asking."""

    def __init__(self, per_minute: float) -> None:
        self._seconds_each = 60 / per_minute
        self._free_at = 0.0
        self._corrections = 0.0

    def join(self, units: float) -> float:
        """A place, for `seconds_until`."""
        with _lock:
            due = max(self._free_at, time.monotonic())
            self._free_at = due + units * self._seconds_each
            return due - self._corrections

    def seconds_until(self, place: float) -> float:
        return place + self._corrections - time.monotonic()

    def correct(self, units: float) -> None:
        """One that has passed took this many more than it said, or fewer. Everyone who waits moves with it."""
        with _lock:
            self._free_at += units * self._seconds_each
            self._corrections += units * self._seconds_each


@dataclass(frozen=True)
class Estimate:
    prompt: float
    total: float


class Pace:
    def __init__(self, rpm: float | None, tpm: float | None) -> None:
        self.requests = Queue(rpm) if rpm else None
        self.tokens = Queue(tpm) if tpm else None
        self._beyond_prompt: float | None = None
        """What recent calls took on top of their prompt's estimate: the reply, images, and the estimate's error."""

    def estimate(self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] | None, limit: object) -> Estimate:
        """`limit` is the reply's, which stands for its length until a reply has been seen."""
        calls = (call.function for message in messages for call in message.tool_calls or ())
        characters = sum(len(message.text) for message in messages) + sum(len(call.arguments) for call in calls)
        prompt = (characters + (len(json.dumps(list(tools), default=str)) if tools else 0)) / _CHARACTERS_PER_TOKEN
        first_guess = limit if isinstance(limit, int) else 0
        return Estimate(prompt, max(1, prompt + (first_guess if self._beyond_prompt is None else self._beyond_prompt)))

    def settle(self, estimate: Estimate, tokens: int) -> None:
        beyond, before = tokens - estimate.prompt, self._beyond_prompt
        self._beyond_prompt = beyond if before is None else before + _WEIGHT_OF_THE_LATEST * (beyond - before)
        if self.tokens:
            self.tokens.correct(tokens - estimate.total)
