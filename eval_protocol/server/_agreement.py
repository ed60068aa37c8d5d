"""What labels are for: checking the judge, and turning failures into a dataset."""

from itertools import chain
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from eval_protocol._results import AgreementReport, agreement_report
from eval_protocol.dataset_logger import export_inputs
from eval_protocol.exceptions import NotFoundError
from eval_protocol.server._api import _in_chunks, _json, _Reader, _Run

agreement = APIRouter(prefix="/api")


@agreement.get("/runs/{run}/agreement", response_model=AgreementReport, tags=["internal"])
def get_agreement(
    reader: _Reader,
    run: _Run,
    pass_at: Annotated[float, Query(allow_inf_nan=False)] = 0.5,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 200,
) -> Response:
    """The report of `ep agree`, with the first `limit` disagreements."""
    return _json(agreement_report(reader.store, run.experiment_id, pass_at=pass_at, limit=limit))


@agreement.get("/runs/{run}/inputs", response_class=StreamingResponse, tags=["internal"])
def get_inputs(reader: _Reader, run: _Run, which: Literal["failing", "labelled"]) -> Response:
    """A run's failing or labelled questions, as a dataset to run again."""
    lines = export_inputs(reader.store, [run.experiment_id], which)
    if (first := next(lines, None)) is None:
        raise NotFoundError(f"Run {run.experiment_id} has no {which} rows, so there is no dataset to write.")
    return StreamingResponse(
        _in_chunks(chain([first], lines)),
        media_type="application/jsonl",
        headers={"Content-Disposition": f'attachment; filename="{which}.jsonl"'},
    )
