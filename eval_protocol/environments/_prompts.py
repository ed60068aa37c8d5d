"""Showing an observation to a model."""

import json
import re
from typing import Any

# What an environment tells the experimenter, which may give the answer away.
_PRIVATE_FIELDS = {"metadata", "reward", "done"}
# Short values are often equal by chance.
_SHORTEST_DUPLICATE = 40
_HISTORY_FIELD = re.compile(r"history|transcript|messages|conversation|chat", re.IGNORECASE)
_OUTPUT_FIELD = re.compile(r"std(?:out|err)|output|result", re.IGNORECASE)


def trim_history(text: str, previous: str | None) -> str:
    """What `text` adds to `previous`, for an environment that repeats its whole history. Otherwise, all of `text`."""
    seen, whole = (previous or "").strip(), text.strip()
    if seen and whole.startswith(seen) and whole[len(seen) :].lstrip(" \r").startswith("\n"):
        return whole[len(seen) :].strip()
    return text


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class ObservationWriter:
    """Writes one episode's JSON observations as `name: value` lines, leaving out what the model has no use for."""

    def __init__(self) -> None:
        self._previous: dict[str, str] = {}
        self._growing: set[str] | None = None
        """The fields that have done nothing but grow since the first observation."""

    def write(self, observation: Any) -> tuple[str, list[str]]:
        """The text, and the data URLs of the pictures."""
        fields = observation if isinstance(observation, dict) else {"observation": observation}
        images = list(filter(_is_image, fields.values()))
        texts = {name: _field_text(value) for name, value in fields.items() if _is_shown(name, value)}
        histories = self._histories(texts)
        lines: list[tuple[str, str]] = []
        shown = set()
        for name, text in texts.items():
            if len(text) < _SHORTEST_DUPLICATE or text not in shown:
                added = trim_history(text, self._previous.get(name)) if name in histories else text
                lines.append((name if added is text else f"{name} (continued)", added))
            shown.add(text)
        self._previous = texts
        # A lone text speaks for itself, but a lone number needs its name.
        if len(texts) == 1 and lines[0][0] in texts and (fields is not observation or _is_only_text(fields)):
            return lines[0][1], images
        return "\n".join(f"{name}:\n{text}" if "\n" in text else f"{name}: {text}" for name, text in lines), images

    def _histories(self, texts: dict[str, str]) -> set[str]:
        """A program's new output can begin with its last by chance. A history began with the opening's words."""
        if self._growing is None:
            self._growing = {name for name, text in texts.items() if any(map(str.isalpha, text))}
        self._growing = {name for name in self._growing if texts.get(name, "").startswith(self._previous.get(name, ""))}
        return {
            name
            for name in texts
            if _HISTORY_FIELD.search(name) or (name in self._growing and not _OUTPUT_FIELD.search(name))
        }


def _is_only_text(fields: dict[str, Any]) -> bool:
    public = [value for name, value in fields.items() if name not in _PRIVATE_FIELDS]
    return len(public) == 1 and isinstance(public[0], str)


def _is_image(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("data:image/")


def _is_shown(name: str, value: Any) -> bool:
    if name in _PRIVATE_FIELDS or (name == "info" and isinstance(value, dict)):
        return False
    return not (value in (None, "", [], {}) or _is_image(value) or (value is False and "error" in name))


def _field_text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, dict) and "content" in item for item in value):
        return "\n".join(map(_chat_line, value))
    # Leading spaces may be the first row of a board.
    return as_text(_without_images(value)).lstrip("\n").rstrip()


def _chat_line(message: dict[str, Any]) -> str:
    speaker = message.get("role") or message.get("sender")
    text = as_text(_without_images(message["content"])).strip()
    return f"{speaker}: {text}" if speaker else text


def _without_images(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_images(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_images(item) for item in value]
    return "[image]" if _is_image(value) else value
