"""Telling what a run itself changes, such as a counter or a log, from what the user changes between runs.

A value that is different when a run ends is state. From then on it reads as it did before that run, which is also how
a new process finds it.
"""

from dataclasses import dataclass, field
from typing import Any

_MOST_REMEMBERED = 1024


@dataclass(frozen=True, repr=False)
class Slot:
    """A value that code refers to by name, and the object that holds it."""

    label: str
    value: Any
    holder: object = None

    @property
    def changes_in_place(self) -> bool:
        return type(self.value).__hash__ is None

    @property
    def owner(self) -> object:
        return self.value if self.changes_in_place else self.holder

    @property
    def key(self) -> tuple[int, str]:
        return id(self.owner), "" if self.changes_in_place else self.label.rpartition(".")[2]


@dataclass(repr=False)
class Reading:
    digest: str = ""
    code: list[Slot] = field(default_factory=list)
    """What is read next: the functions and classes that it refers to, and for a function, the values."""
    attributes: list[Slot] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    cost: int = 0


@dataclass(frozen=True, repr=False)
class _State:
    owner: object
    """Held so that its id is not given to another."""
    first: Reading | None
    """None for an attribute that a run added."""
    left: str


_known: dict[tuple[int, str], _State] = {}


def remember_state(slot: Slot, first: Reading | None, left: Reading) -> None:
    _known.pop(slot.key, None)
    _known[slot.key] = _State(
        slot.owner, first and Reading(first.digest, first.code, [], first.unseen, first.cost), left.digest
    )
    if len(_known) > _MOST_REMEMBERED:
        _known.pop(next(iter(_known)), None)


def is_state(slot: Slot) -> bool:
    return slot.key in _known


def before_any_run(slot: Slot, now: Reading) -> tuple[Reading | None, bool]:
    """How the value read before a run changed it, and whether something other than a run has changed it since."""
    state = _known.get(slot.key)
    if state is None or (state.first and now.digest == state.first.digest):
        return now, False
    if now.digest == state.left:
        return state.first, False
    # A call that outlived an interrupted run may still have written to a log. A name that was assigned is an edit.
    return (state.first, True) if slot.changes_in_place else (now, False)
