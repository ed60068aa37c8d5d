"""Comparing the marks of two runs, which different releases may have made."""

from collections.abc import Mapping, Sequence

from eval_protocol._secrets import scrub
from eval_protocol._spec._identity._marks import DIGEST, HIDDEN, setting_and_part

# Names that start with an underscore are not compared. These two say that a side's marks reach past the settings to
# what those refer to. The first release's did not, and re-scoring one of its runs renews only the scoring side.
VERSIONS = {"_rollout_marks": "2", "_scoring_marks": "2"}
LABEL = "_label"
_SCORING = (
    "score_asserts",
    "eval",
    "folder",
    "scoring function",
    "evaluation_test_kwargs",
    "variant",
    "_scoring_marks",
)
_LONGEST_LIST = 240
_SHOWN = 60
_PHRASES = ("dataset", "scoring function")


def shapes_scores(name: str) -> bool:
    """Whether the mark is about how rollouts are scored, and not about how they are made."""
    setting = setting_and_part(name.removeprefix(HIDDEN))[0]
    return setting in _SCORING or setting.startswith("the fixture ")


def is_from_first_release(marks: Mapping[str, str], *, scoring: bool = False) -> bool:
    return ("_scoring_marks" if scoring else "_rollout_marks") not in marks


def with_scoring_of(rollouts: Mapping[str, str], scoring: Mapping[str, str]) -> dict[str, str]:
    kept = {name: mark for name, mark in rollouts.items() if not shapes_scores(name)}
    return kept | {name: mark for name, mark in scoring.items() if shapes_scores(name)}


def parameter_marks(marks: Mapping[str, str]) -> dict[str, str]:
    """Those that come from an entry of completion_params."""
    return {
        name: mark
        for name, mark in marks.items()
        if name in (LABEL, "_rollout_marks")
        or setting_and_part(name.removeprefix(HIDDEN))[0].startswith("completion_params.")
    }


def not_compared_notes(names: Sequence[str]) -> list[str]:
    """Several when the names are many, since reports cut a long note short."""
    lines: list[str] = []
    for name in names:
        if lines and len(lines[-1]) + len(name) < _LONGEST_LIST:
            lines[-1] += f"; {name}"
        else:
            lines.append(name)
    return [f"Not compared, and taken as unchanged: {line}." for line in lines]


def changes_between(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Each setting that differs, and how in words. What only one of the two can say is no difference."""
    differing: dict[str, list[str | None]] = {}
    for name in sorted(old.keys() | new.keys()):
        if name[0] != "_" and old.get(name) != new.get(name) and _both_can_say(name, old, new):
            setting, part = setting_and_part(name)
            differing.setdefault(setting, []).append(part)
    return {setting: _in_words(setting, parts, old, new) for setting, parts in sorted(differing.items())}


def _both_can_say(name: str, a: Mapping[str, str], b: Mapping[str, str]) -> bool:
    scoring = shapes_scores(name)
    if is_from_first_release(a, scoring=scoring) == is_from_first_release(b, scoring=scoring):
        return True
    if HIDDEN + name in a or HIDDEN + name in b:
        return False
    if any(marks.get(name, "").startswith(DIGEST) for marks in (a, b)) or name.lower().endswith("headers"):
        return False
    # The first release recorded every parameter, but only some of a processor's settings.
    return name != "mcp_config_path" and ((name in a and name in b) or name.startswith("completion_params."))


def _in_words(setting: str, parts: list[str | None], old: Mapping[str, str], new: Mapping[str, str]) -> str:
    subject = f"the {setting}" if setting in _PHRASES else setting
    if None not in parts:
        named = [part for part in parts if part]
        more = f" and {len(named) - 3} more" if named[3:] else ""
        return f"{subject} has changed" + (f" (in {', '.join(named[:3])}{more})" if named else "")
    before, now = old.get(setting, "unset"), new.get(setting, "unset")
    # Only the start of a long value is kept, and the change may come after it.
    look_alike = before[:_SHOWN] == now[:_SHOWN]
    if setting in _PHRASES or look_alike or before.startswith(DIGEST) or now.startswith(DIGEST):
        return f"{subject} has changed"
    return scrub(f"{setting} was {before} and is now {now}")  # The first release hid less.
