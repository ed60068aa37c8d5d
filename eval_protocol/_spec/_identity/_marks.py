"""Marks for settings: a plain one is shown as text, and all that another rests on as digests."""

import json
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CellType
from typing import Any

from eval_protocol._secrets import redact, redact_as_first_released, slow_digest, without_keys
from eval_protocol._spec._identity._state import Reading, Slot, before_any_run, is_state, remember_state
from eval_protocol._spec._identity._values import is_code, read
from eval_protocol.models import digest

DIGEST = "#"
"""Starts a mark that means nothing to a reader. JSON never does."""
HIDDEN = "_hidden "
"""Starts the name of a mark which says that a setting is hidden where the first release showed it."""
_MOST_PARTS = 500
_MOST_ITEMS = 200_000


def as_text(value: Any) -> str:
    text = json.dumps(value, skipkeys=True)
    return text if len(text) <= 80 else f"{text[:60]}... ({digest(text)[:12]})"


def part_name(setting: str, label: str) -> str:
    return f"in {setting}: {label}"


def setting_and_part(name: str) -> tuple[str, str | None]:
    setting, colon, label = name.removeprefix("in ").partition(": ")
    return (setting, label) if name.startswith("in ") and colon else (name, None)


class Marks:
    def __init__(self, project: Path | None = None) -> None:
        self.marks: dict[str, str] = {}
        self.not_compared: list[str] = []
        self.once_shown: dict[str, str] = {}
        """Those settings as the first release marked them. They may hold a secret, and are never stored."""
        self._project = project
        self._shown: list[tuple[Slot, Mapping[str, Any], Reading]] = []
        self._followed: list[tuple[Slot, dict[str, tuple[str, Reading | None]]]] = []

    def show(self, setting: str, shown: Any, given: Any) -> None:
        """The text that is safe to show, and digests for whatever that leaves out."""
        slot, now = Slot(setting, None, given), Reading(as_text(shown))
        first = before_any_run(slot, now)[0] or now
        self.marks[setting] = first.digest
        if isinstance(given, Mapping):
            self._shown.append((slot, given, first))
        if not _is_whole(shown, given):
            self.follow(setting, given)

    def show_address(self, setting: str, address: str) -> None:
        self.marks[setting] = as_text(shown := redact({"url": address})["url"])
        self.note_hidden(setting, "url", address)
        if shown != (keyless := without_keys(address)):  # What is hidden and is no key may choose the model.
            self.marks[part_name(setting, "")] = DIGEST + slow_digest(keyless)

    def note_hidden(self, setting: str, name: str, given: Any) -> None:
        then = redact_as_first_released({name: given})[name]
        if then != redact({name: given})[name]:
            self.marks[HIDDEN + setting], self.once_shown[setting] = "1", as_text(then)

    def cannot_compare(self, *names: str) -> None:
        self.not_compared += [name for name in dict.fromkeys(names) if name not in self.not_compared]

    def follow(self, setting: str, value: Any, *, closures_hold_state: bool = False) -> None:
        """Mark `value`, and the user's functions, classes and values that it refers to."""
        root = Slot(setting, value)
        parts: dict[str, tuple[str, Reading | None]] = {}
        queue: deque[Slot] = deque([root])
        cost = 0
        for name, slot in _named(queue):
            if len(parts) >= _MOST_PARTS or cost > _MOST_ITEMS:
                self.cannot_compare(f"the rest of what {setting} uses (too much)")
                break
            now = read(slot, self._project)
            if (
                closures_hold_state
                and isinstance(slot.holder, CellType)
                and slot.changes_in_place
                and not is_state(slot)
            ):
                remember_state(slot, now, now)
            first, edited = before_any_run(slot, now)
            parts[name] = now.digest, first
            if first is None:
                continue
            if edited:
                self.cannot_compare(f"{slot.label} (changed in place)")
            self.cannot_compare(*first.unseen)
            cost += first.cost
            queue += [*first.code, *first.attributes]
            if slot is root:
                self.marks[part_name(setting, "") if setting in self.marks else setting] = _mark(first)
            elif not _only_names_code(slot):
                self.marks[part_name(setting, name)] = _mark(first)
        self._followed.append((root, parts))

    def note_state(self) -> None:
        """To be called when a run has ended: what differs now is its doing."""
        for slot, given, shown in self._shown:
            with suppress(RuntimeError):  # A call that outlived the run is still writing to it.
                if (left := as_text(redact(given))) != shown.digest:
                    remember_state(slot, shown, Reading(left))
        for root, parts in self._followed:
            queue = deque([root])
            for count, (name, slot) in enumerate(_named(queue)):
                if count > 2 * _MOST_PARTS:
                    break
                if slot.holder is slot.value and name not in parts:
                    continue
                now = read(slot, self._project)
                before, first = parts.get(name, (None, None))
                if now.digest != before and slot.holder is not slot.value:
                    remember_state(slot, first, now)
                if first is not None:
                    queue += [*now.code, *now.attributes] if now.digest == first.digest else first.code


def _is_whole(shown: Any, given: Any) -> bool:
    if isinstance(given, Mapping) and isinstance(shown, Mapping):
        return all(isinstance(name, str) and _is_whole(shown.get(name), item) for name, item in given.items())
    if isinstance(given, list | tuple) and isinstance(shown, list):
        return all(map(_is_whole, shown, given))
    return isinstance(given, str | int | float | None) and (shown is given or shown == given)


def _mark(reading: Reading) -> str:
    return DIGEST + reading.digest[:12]


def _only_names_code(slot: Slot) -> bool:
    """A name that a function or a class goes by has no mark of its own."""
    named = slot.label.rpartition(".")[2] == getattr(slot.value, "__name__", None) if is_code(slot.value) else False
    return slot.holder is not slot.value and named


def _named(queue: deque[Slot]) -> Iterator[tuple[str, Slot]]:
    """Each slot once, under a name that no other has. The caller adds to the queue."""
    seen: dict[object, Slot] = {}
    counts: dict[str, int] = {}
    while queue:
        slot = queue.popleft()
        key = id(slot.holder), "" if slot.holder is slot.value else slot.label.rpartition(".")[2]
        if seen.setdefault(key, slot) is slot:
            label = f"{slot.label} (name)" if _only_names_code(slot) else slot.label
            count = counts[label] = counts.get(label, 0) + 1
            yield label if count == 1 else f"{label} ({count})", slot
