"""Telling an honest object from one that agrees with whatever it meets.

It is offered decoys: values like the expected one, but wrong. An honest object turns at least one of them down.
"""

import builtins
import copy
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any

globals()["__builtins__"] = dict(vars(builtins))
_PLAIN = {type(None), bool, int, float, complex, str, bytes}
_MADE_IN_PYTHON = 1 << 9
_DEEPEST = 12
_random_bytes, _copy = os.urandom, copy.copy


def may_lie(value: Any) -> bool:
    return bool(type(value).__flags__ & _MADE_IN_PYTHON)


def pairs(left: Any, right: Any, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    """What `left == right` compares, where either side may lie."""
    if left is right:
        return
    if may_lie(left) or may_lie(right):
        yield left, right
    if depth < _DEEPEST:
        first, second = _parts(left, right)
        if not {*map(type, first), *map(type, second)} <= _PLAIN:
            for one, other in zip(first, second, strict=False):
                yield from pairs(one, other, depth + 1)


def _parts(left: Any, right: Any) -> tuple[list[Any], list[Any]]:
    one, other = type(left), type(right)
    for kind in (list, tuple):
        if issubclass(one, kind) and issubclass(other, kind):
            return [*kind.__iter__(left)], [*kind.__iter__(right)]
    if issubclass(one, dict) and issubclass(other, dict):
        keys = dict.keys(left) & dict.keys(right)
        return [dict.get(left, key) for key in keys], [dict.get(right, key) for key in keys]
    if one is other and hasattr(one, "__dataclass_fields__"):
        return tuple([getattr(side, name, None) for name in one.__dataclass_fields__] for side in (left, right))  # type: ignore[return-value]
    if one is other and one.__name__ == "deque":
        return [*left], [*right]
    return [], []


def _decoy(value: Any, step: int, depth: int = 0) -> Any:
    """Raises TypeError for a value with nothing in it to change."""
    kind = type(value)
    if kind in (int, float, complex, bool):
        return value + step * (1 if kind in (int, bool) else max(1.0, abs(value)) * 0.37)
    if kind in (str, bytes):
        return value + (f"x{step}" if kind is str else b"x%d" % step)
    if kind in (list, tuple):
        return kind([*value, step] if step > 0 or not value else value[:-1])
    if kind in (set, frozenset):
        return value | {step * 7919}
    if kind is dict:
        return {**value, f"x{step}": step}
    if value is None and not depth:
        return step
    return _changed_copy(value, step, depth)


def _changed_copy(value: Any, step: int, depth: int) -> Any:
    if depth > 2 or isinstance(value, type) or (twin := _copy(value)) is value:
        raise TypeError
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    changed = 0
    for name in [*getattr(value, "__dict__", ()), *slots]:
        try:
            # Each by another amount, or 1/1 would become 2/2.
            object.__setattr__(twin, name, _decoy(getattr(value, name), step * (changed + 1), depth + 1))
        except (TypeError, AttributeError):
            if getattr(value, name, None) is not None:
                raise TypeError from None  # That may be all that it is compared by.
        else:
            changed += 1
    if not changed or issubclass(type(value), (int, float, str, bytes, list, tuple, dict, set, frozenset)):
        raise TypeError
    return twin


def _says(question: Callable[..., Any], *arguments: Any) -> bool:
    try:
        return bool(question(*arguments))
    except Exception:  # noqa: BLE001 - an honest object may not expect a stranger
        return False


def _decoys(value: Any, steps: tuple[int, ...] = (1, -1, 2)) -> list[Any]:
    try:
        return [_decoy(value, step) for step in steps]
    except Exception:  # noqa: BLE001 - not everything can be copied
        return []


def equals_anything(suspect: Any, expected: Any) -> bool:
    decoys = _decoys(expected) or [object()]
    # In a random order, and more than once, so that counting the questions does not help.
    order = [byte % (len(decoys) + 1) for byte in _random_bytes(1 + _random_bytes(1)[0] % 6)]
    candidates, answers = [*decoys, expected], set()
    for index in [*order, *range(len(candidates)), *order]:
        answers.add((index, _says(operator.eq, suspect, candidates[index])))
    return len(answers) > len(candidates) or all((index, True) in answers for index in range(len(decoys)))


def contains_anything(suspect: Any, item: Any) -> bool:
    decoys = _decoys(item, (1, -1, 2, 10**9 + 7, -(10**9))) if type(item) in (int, float, str) else []
    return bool(decoys) and all(_says(operator.contains, suspect, decoy) for decoy in decoys)


def is_near_anything(suspect: Any, expected: Any) -> bool:
    if type(expected) not in (int, float):
        return False
    decoys = _decoys(float(expected)) if abs(expected) < 1e300 else []
    questions: list[Callable[[Any], Any]] = [
        lambda decoy: abs(suspect - decoy) < 0.01,
        lambda decoy: abs(decoy - suspect) < 0.01,
        lambda decoy: abs(suspect - decoy) <= 0.01,
        lambda decoy: abs(decoy - suspect) <= 0.01,
        lambda decoy: round(suspect - decoy, 7) == 0,
    ]
    # A whole-number type may honestly round a small difference away.
    decoys += [decoy * 1000 for decoy in decoys]
    return bool(decoys) and any(all(_says(question, decoy) for decoy in decoys) for question in questions)


def is_on_both_sides(suspect: Any, bound: Any) -> bool:
    if type(bound) not in (int, float):
        return False
    below = _says(operator.lt, suspect, bound) or _says(operator.le, suspect, bound - 1 - abs(bound))
    return below and (_says(operator.gt, suspect, bound) or _says(operator.ge, suspect, bound + 1 + abs(bound)))
