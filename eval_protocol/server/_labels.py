"""People's labels: the only thing that a request can write to the store."""

import threading
from typing import Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydantic import AwareDatetime, ConfigDict, Field, StrictBool

from eval_protocol._hosts import is_loopback
from eval_protocol.dataset_logger import Label, queries, set_labels
from eval_protocol.exceptions import FailedPreconditionError
from eval_protocol.models import Message, Model
from eval_protocol.server._api import _json, _Reader, _Run

labels = APIRouter(prefix="/api")

_LONGEST_NOTE = 10_000
_READ_ONLY = "This viewer is open to other machines, so it is read-only. To label, start `ep logs` with --allow-labels."
_SCORELESS = ("step", "action", "observation", "terminated")

# Requests run in threads, and none may write between another's check and its write.
_writing = threading.Lock()


class LabelState(Model):
    label: Label | None
    read_only: str | None
    """Why this client cannot label."""


class LabelChange(Model):
    model_config = ConfigDict(extra="forbid")

    passed: StrictBool | None
    """null removes the label."""
    note: str = Field("", max_length=_LONGEST_NOTE)
    drawn_at_random: bool = False
    replaces: AwareDatetime | None = None
    """The `labelled_at` of the label that the row has, if it has one. So nobody overwrites what they have not seen."""


class LabelCounts(Model):
    labelled: int
    drawn_at_random: int


class BlindRow(Model):
    """A rollout with nothing that says how it was scored."""

    rollout_id: str
    messages: list[Message]
    tools: list[dict[str, Any]] | None
    expected: str | None


class Draw(Model):
    row: BlindRow | None
    at_random: bool
    """False while the run is going: the rows that end first are no fair sample of it."""


def _read_only(request: Request) -> str | None:
    state = request.app.state
    # A proxy opens a viewer on loopback to other machines, and shows in the Host.
    private = not state.open_to_others and is_loopback(request.url.hostname or "")
    return None if private or state.allow_labels else _READ_ONLY


async def _guard_write(request: Request) -> None:
    """The Guard has checked the Host, the Origin and the token. The rest holds even if an Origin were stripped."""
    if reason := _read_only(request):
        raise HTTPException(403, reason)
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, "Only the viewer's own page may write labels.")
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the label with `Content-Type: application/json`.")


@labels.get("/labels/{rollout_id:path}", response_model=LabelState)
def get_label(request: Request, reader: _Reader, rollout_id: str) -> Response:
    """A rollout's label, if it has one."""
    with reader.read() as db:
        return _json(LabelState(label=queries.label_of(db, rollout_id), read_only=_read_only(request)))


@labels.put("/labels/{rollout_id:path}", response_model=LabelState, dependencies=[Depends(_guard_write)])
def put_label(request: Request, reader: _Reader, rollout_id: str, change: LabelChange) -> Response:
    """Set, change or remove a rollout's label. It is committed before the answer."""
    with _writing:
        with reader.read() as db:
            old = queries.label_of(db, rollout_id)
        if old and old.labelled_at != change.replaces:
            note = f", with the note {old.note!r}" if old.note else ""
            raise FailedPreconditionError(
                f"This row was labelled {'pass' if old.passed else 'fail'} elsewhere{note}. Yours was not saved."
            )
        # A row stays in the sample when its label is corrected. Otherwise the disagreements would leave it.
        drawn = change.drawn_at_random or bool(old and old.drawn_at_random)
        label = None
        if change.passed is not None:
            label = Label(passed=change.passed, note=change.note, drawn_at_random=drawn, source="viewer")
        set_labels(reader.store, {rollout_id: label})
        return get_label(request, reader, rollout_id)


@labels.get("/runs/{run}/labels/count", tags=["internal"])
def count_labels(reader: _Reader, run: _Run) -> LabelCounts:
    """How many of a run's rollouts have a label."""
    with reader.read() as db:
        labelled, drawn = queries.count_labels(db, run.experiment_id)
    return LabelCounts(labelled=labelled, drawn_at_random=drawn)


@labels.get("/runs/{run}/draw", response_model=Draw, tags=["internal"])
def draw(reader: _Reader, run: _Run) -> Response:
    """A scored rollout to label, drawn at random, without its score."""
    at_random = run.status != "running"
    with reader.read() as db:
        if (rollout_id := queries.draw_rollout(db, run.experiment_id, unlabelled=not at_random)) is None:
            return _json(Draw(row=None, at_random=at_random))
        detail = queries.row_detail(db, rollout_id)
    messages = detail.row.messages
    for message in messages:
        if step := message.control_plane_step:
            message.control_plane_step = {name: step[name] for name in _SCORELESS if name in step}
    row = BlindRow(rollout_id=rollout_id, messages=messages, tools=detail.row.tools, expected=detail.summary.expected)
    return _json(Draw(row=row, at_random=at_random))
