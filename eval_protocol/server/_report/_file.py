"""The file: the built page, and its data as JSON that no text can break out of."""

import base64
import hashlib
import html
import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from eval_protocol._side_by_side import Standings, names_of
from eval_protocol.dataset_logger.queries import Connection, row_detail, worst_first
from eval_protocol.exceptions import InvalidArgumentError
from eval_protocol.models import Experiment
from eval_protocol.server._report._shareable import Redactor, shown_fields

_BUILD = Path(__file__).parents[1] / "static"
_ROOM_FOR_NOTES = 1_000
# No one transcript may crowd out the rest.
_LARGEST_SHARE = 0.1
_MISSES_BEFORE_FULL = 20
# The script comes before the transcripts, which are most of the file, so that the figures need not wait for them.
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="UTF-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src '{script_hash}'; \
style-src '{style_hash}'; font-src data:; img-src data:; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="color-scheme" content="light dark">
<meta name="referrer" content="no-referrer">
<style>{style}</style></head>
<body><div id="root"></div><noscript>This report needs JavaScript.</noscript>
<script type="application/json" id="report">{head}</script>
<script type="module" async>{script}</script>
<script type="application/json" id="transcripts">[{transcripts}]</script>
<template id="licenses">{licenses}</template></body></html>
"""


class Report(NamedTuple):
    html: bytes
    notes: list[str]
    """What it holds, and what was left out."""


def make_report(db: Connection, runs: Sequence[Experiment], figures: Standings, megabytes: float) -> Report:
    runs = list({run.experiment_id: run for run in runs}.values())
    parts, redactor = _built_parts(), Redactor()
    head = {
        "title": redactor(", ".join(dict.fromkeys(run.name for run in runs))),
        "written_at": datetime.now(UTC).isoformat(),
        "runs": redactor(
            [{"run": run.experiment_id, "name": name} for run, name in zip(runs, names_of(runs), strict=True)]
        ),
        "standings": redactor(json.loads(figures.to_json())),
    }
    empty = len(_PAGE.format(**parts, head=_inert(head), transcripts="").encode()) + _ROOM_FOR_NOTES
    if (room := int(megabytes * 1e6) - empty) < 0:
        raise InvalidArgumentError(f"The report takes {empty / 1e6:.1f} MB with no transcript. Raise --max-mb.")
    queue = _failures_first(db, runs)
    kept = _transcripts(db, [rollout_id for rollout_id, _ in queue], room, redactor)
    notes = [f"It holds {len(kept):,} of {len(queue):,} transcripts, failures first."]
    if missing := [score for rollout_id, score in queue if rollout_id not in kept]:
        unscored, failing = missing.count(None), sum(score is not None and score < 1 for score in missing)
        notes.append(
            f"To stay under {megabytes:g} MB it leaves out {unscored:,} unscored, {failing:,} that scored below 1, and "
            f"{len(missing) - unscored - failing:,} others. The figures cover all."
        )
    if redactor.count:
        notes.append(f"What looked like a key was replaced by [redacted] in {redactor.count:,} places.")
    page = _PAGE.format(**parts, head=_inert({**head, "notes": notes}), transcripts=",".join(kept.values()))
    return Report(page.encode(), notes)


def _failures_first(db: Connection, runs: Sequence[Experiment]) -> list[tuple[str, float | None]]:
    """Among equal scores the runs take turns, so that a cut is fair to all."""
    turns = zip_longest(*(worst_first(db, run.experiment_id) for run in runs))
    rollouts = [rollout for turn in turns for rollout in turn if rollout]
    return sorted(rollouts, key=lambda rollout: (rollout[1] is not None, rollout[1]))


def _transcripts(db: Connection, rollout_ids: list[str], room: int, redactor: Redactor) -> dict[str, str]:
    kept, largest, misses = {}, room * max(_LARGEST_SHARE, 1 / (len(rollout_ids) or 1)), 0
    for rollout_id in rollout_ids:
        before = redactor.count
        text = _inert(redactor(shown_fields(json.loads(row_detail(db, rollout_id).to_json()))))
        if (size := len(text.encode()) + 1) <= min(room, largest):
            kept[rollout_id], room = text, room - size
            continue
        redactor.count, misses = before, misses + (size <= largest)
        if misses == _MISSES_BEFORE_FULL:
            break
    return kept


def _inert(value: Any) -> str:
    """JSON with no `<`, so that nothing in it can end its element. Half a surrogate pair stays an escape."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    return text.encode(errors="backslashreplace").decode()


def _built_parts() -> dict[str, str]:
    def read(name: str) -> str:
        return (_BUILD / name).read_text(encoding="utf-8")

    def allowing(text: str) -> str:
        return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"

    script, style = re.sub(r"(?i)<(?=/script|!--)", r"\\x3c", read("report/report.js")), read("report/report.css")
    return {
        "script": script,
        "script_hash": allowing(script),
        "style": style,
        "style_hash": allowing(style),
        "licenses": html.escape(read("licenses.md")),
    }
