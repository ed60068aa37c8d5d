"""Which of an eval's baseline entries is a case's own. Something has usually changed, so it need not be equal."""

import functools
import re
from collections.abc import Mapping, Sequence

from eval_protocol._spec import LABEL, Case, changes_between, parameter_marks, reply_identity

Marks = Mapping[str, str]
_Parameters = tuple[tuple[str, str], ...]


def own_entries(entries: Sequence[Marks], marks: Marks, case: Case | None) -> list[int]:
    """The places of those that fit best: one, unless the file lacks it or cannot tell.

    Without `case`, nothing is known of the eval's other cases, so none of them claims an entry.
    """
    here = [place for place, entry in enumerate(entries) if entry.get("folder") == marks["folder"]]
    places = sorted(here or range(len(entries)), key=lambda place: _slot_order(entries[place]))
    recorded = {place: _parameters(entries[place]) for place in places}
    own = _own_parameters(tuple(dict.fromkeys(recorded.values())), _parameters(marks), case)
    places = [place for place in places if recorded[place] in own]
    if case and case.datasets > 1:
        # Another of the eval's datasets may use the same ids for other questions.
        in_its_place = places[case.dataset] if len(places) == case.datasets else None
        places = [place for place in places if place == in_its_place or _is_of_same_data(entries[place], marks)]
    distances = {place: _distance(entries[place], marks) for place in places}
    nearest = min(distances.values(), default=None)
    return [place for place, distance in distances.items() if distance == nearest]


def _slot_order(marks: Marks) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", marks.get("_slot", ""))]


def _parameters(marks: Marks) -> _Parameters:
    return tuple(sorted(parameter_marks(marks).items()))


def _is_of_same_data(entry: Marks, marks: Marks) -> bool:
    return any(all(entry.get(name) == marks[name] for name in names) for names in (["dataset"], ["_slot", "_cases"]))


def _distance(entry: Marks, marks: Marks) -> tuple[int, ...]:
    changes = changes_between(entry, marks)
    return "dataset" in changes, len(changes), entry.get("_slot") != marks["_slot"]


def _own_parameters(recorded: tuple[_Parameters, ...], own: _Parameters, case: Case | None) -> list[_Parameters]:
    if own in recorded:
        return [own]
    today = [_marks_of(params, label, dict(own)) for params, label in case.siblings] if case else []
    today = list(dict.fromkeys(today)) if own in today else [own]
    return _share_out(recorded, tuple(today)).get(own, [])


def _marks_of(params: Mapping[str, object], label: str | None, own: Marks) -> _Parameters:
    version = {name: mark for name, mark in own.items() if name == "_rollout_marks"}
    return _parameters(version | reply_identity(params)[0] | ({LABEL: label} if label else {}))


@functools.lru_cache(maxsize=4)
def _share_out(
    recorded: tuple[_Parameters, ...], today: tuple[_Parameters, ...]
) -> dict[_Parameters, list[_Parameters]]:
    """The nearest pairs are made first, and what one set of parameters has taken no other gets."""
    pairs: dict[tuple[tuple[int, ...], int], list[_Parameters]] = {}
    for place, new in enumerate(map(dict, today)):
        for old_place, old in enumerate(map(dict, recorded)):
            changes = changes_between(old, new)
            other_model = "completion_params.model" in changes
            # With as many as before, a case that got another model has kept its place. Otherwise the model tells.
            first = len(changes) if len(recorded) == len(today) else other_model
            same_label = LABEL in new and old.get(LABEL) == new[LABEL]
            distance = not same_label, first, len(changes), old_place != place, other_model
            pairs.setdefault((distance, place), []).append(recorded[old_place])
    shares: dict[_Parameters, list[_Parameters]] = {}
    taken: set[_Parameters] = set()
    for (_, place), candidates in sorted(pairs.items()):
        if today[place] not in shares and (free := [old for old in candidates if old not in taken]):
            shares[today[place]] = free
            taken.add(free[0])
    return shares
