"""What may leave the machine in a report: the fields that the page shows, without anything that looks like a key."""

import functools
from typing import Any

from eval_protocol._secrets import REDACTED, is_secret_name, keys_in_environment, scrubber, without_keys

_SHORTEST_KEY = 8
_OF_A_ROW = ("messages", "tools", "evaluation_result", "execution_metadata")
_OF_ITS_EXECUTION = ("usage", "cost_metrics", "calls")
_NOT_SHOWN = ("completion_params", "logprobs")
_OF_ITS_EXTRAS = ("final_state",)


def shown_fields(detail: dict[str, Any]) -> dict[str, Any]:
    """A row's parameters, session data and other metadata are left behind."""
    row = {name: detail["row"].get(name) for name in _OF_A_ROW}
    extra = row["execution_metadata"].get("extra") or {}
    execution = row["execution_metadata"] = {name: row["execution_metadata"].get(name) for name in _OF_ITS_EXECUTION}
    execution["extra"] = {name: extra[name] for name in _OF_ITS_EXTRAS if name in extra}
    calls = execution["calls"] or []
    messages = [*row["messages"], *(message for call in calls for message in (*call["new_messages"], call["reply"]))]
    for part in (*messages, *calls, row["evaluation_result"]):
        if isinstance(part, dict):
            for name in [name for name, value in part.items() if value is None or name in _NOT_SHOWN]:
                del part[name]
    siblings = detail["siblings"] if len(detail["siblings"]) > 1 else []
    return {**detail, "row": row, "siblings": [_badge(one) for one in siblings], "has_tokens": False}


def _badge(sibling: dict[str, Any]) -> dict[str, Any]:
    """Every repeat lists all the others, and shows only their results."""
    return {name: sibling[name] for name in ("rollout_id", "outcome", "score")}


class Redactor:
    def __init__(self) -> None:
        self.count = 0
        self._keys = sorted((key for key in keys_in_environment() if len(key) >= _SHORTEST_KEY), key=len, reverse=True)
        self._scrub = scrubber()
        # Prompts and the names of fields come again and again.
        self._clean = functools.lru_cache(maxsize=1024)(self._without_secrets)

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._text(name): self._entry(name, item) for name, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def _entry(self, name: str, value: Any) -> Any:
        if isinstance(value, str) and value != REDACTED and is_secret_name(name):
            self.count += 1
            return REDACTED
        return value and self(value)

    def _text(self, text: str) -> str:
        clean = self._clean(text)
        self.count += clean != text
        return clean

    def _without_secrets(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, REDACTED)
        return without_keys(self._scrub(text))
