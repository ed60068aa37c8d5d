"""Telling texts apart by the words that differ."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate

VARIES = "\N{HORIZONTAL ELLIPSIS}"

_WORD = re.compile(r"[^\W\u0e00-\u0eff\u3040-\u9fff]+|\s+|.")
# Matching is quadratic, so a longer stretch of changes is shown as one.
_MOST_MATCHED = 1_500
_CONTEXT = 30
_LONGEST_CHANGE = 150


def _shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _differences(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int, int]]:
    start = _shared_start(old, new)
    end = _shared_start(old[start:][::-1], new[start:][::-1])
    a, b = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(a), len(b)) > _MOST_MATCHED:
        yield start, start + len(a), start, start + len(b)
        return
    for tag, i, j, k, m in SequenceMatcher(str.isspace, a, b, autojunk=False).get_opcodes():
        if tag != "equal":
            yield start + i, start + j, start + k, start + m


def edits(before: str, after: str) -> tuple[tuple[str, str], ...]:
    """Each stretch of words that went, with the one that came in its place."""
    old, new = _WORD.findall(before), _WORD.findall(after)
    return tuple(("".join(old[i:j]), "".join(new[k:m])) for i, j, k, m in _differences(old, new))


def changed_words(before: str, after: str) -> str:
    """Each change with a little of what surrounds it, marked as `git diff --word-diff` does.

    >>> changed_words("Answer in French.", "Answer in German.")
    'Answer in [-French-]{+German+}.'
    """

    def shown(words: list[str], form: str) -> str:
        text = "".join(words)
        text = repr(text)[1:-1] if text.isspace() else text
        return form % (text if len(text) <= _LONGEST_CHANGE else text[:_LONGEST_CHANGE] + VARIES) if text else ""

    old, new = _WORD.findall(before), _WORD.findall(after)
    line, done = "", 0
    for i, j, k, m in _differences(old, new):
        same = "".join(old[done:i])
        if len(same) > (2 if line else 1) * _CONTEXT:
            same = f"{_context(old[done:i]) if line else ''}{VARIES}{_context(old[done:i], step=-1)}"
        line += same + shown(old[i:j], "[-%s-]") + shown(new[k:m], "{+%s+}")
        done = j
    rest = "".join(old[done:])
    return line + (rest if len(rest) <= _CONTEXT else _context(old[done:]) + VARIES)


def _context(words: list[str], step: int = 1) -> str:
    """The first few, or with a step of -1 the last. They stay whole, or 1945 might be shown as 45."""
    near = words[::step][:_CONTEXT]
    return "".join(near[: bisect_right(list(accumulate(map(len, near))), _CONTEXT)][::step])


def common_wording(texts: Sequence[str]) -> str:
    """One text that stands for all, with an ellipsis for each word in which they differ.

    >>> common_wording(["KeyError: 'field_001'", "KeyError: 'field_002'"])
    "KeyError: '…'"
    """
    words = _WORD.findall(texts[0])
    for text in texts[1:]:
        other = _WORD.findall(text)
        if len(other) == len(words):
            words = [mine if mine == theirs else VARIES for mine, theirs in zip(words, other, strict=True)]
            continue
        for i, j, _, _ in reversed(list(_differences(words, other))):
            words[i:j] = [VARIES]
    return re.sub(f"{VARIES}(-?{VARIES})+", VARIES, "".join(words))


def told_apart(texts: Sequence[str], limit: int) -> dict[str, str]:
    """Different texts, each cut to about `limit` characters and still different from the others."""
    ordered, short, taken = sorted(set(texts)), {}, set()
    for place, text in enumerate(ordered):
        neighbours = ordered[max(place - 1, 0) : place] + ordered[place + 1 : place + 2]
        shared = max((_shared_start(text, other) for other in neighbours), default=0)
        if len(text) <= limit:
            cut = text
        elif shared < limit * 3 // 4:
            cut = text[:limit] + VARIES
        else:
            start = shared - limit // 4
            cut = text[: limit // 3] + VARIES + text[start : start + limit * 2 // 3]
        short[text] = f"{cut} ({place + 1})" if cut in taken else cut
        taken.add(cut)
    return short
