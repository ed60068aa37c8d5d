"""The JSON API. Its functions run in threads, and each is a line or two over a query."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from eval_protocol._side_by_side import MOST_RUNS, Standings, standings
from eval_protocol.dataset_logger import export_rows, export_run, queries
from eval_protocol.dataset_logger.queries import PivotQuery, Reader, Selection
from eval_protocol.models import EvaluationRow, Experiment, Model
from eval_protocol.server import _compare, _shapes as shapes
from eval_protocol.server._run_paths import RunRef
from eval_protocol.server._tokens import token_view

api = APIRouter(prefix="/api")

_Offset = Annotated[int, Field(ge=0, le=10**15)]
_Limit = Annotated[int, Field(ge=1, le=1_000)]
_ROWS_PER_READ = 64
_CHARACTERS_PER_CHUNK = 65_536


async def _reader(request: Request) -> Reader:
    reader: Reader = request.app.state.reader
    return reader


_Reader = Annotated[Reader, Depends(_reader)]


def _run(
    reader: _Reader, run: Annotated[RunRef, Path(description="An id, a unique prefix, or `latest`.")]
) -> Experiment:
    return queries.find_run(reader, run)


_Run = Annotated[Experiment, Depends(_run)]


class _RowsQuery(Selection):
    sort: str | None = Field(None, description="`index` or a field, after a minus for descending.")
    offset: _Offset = 0
    limit: _Limit = 100


class _ExportQuery(Selection):
    format: Literal["csv", "jsonl"] = "jsonl"


def _selection(reader: Reader, query: Selection) -> Selection:
    """Only the filters of a query, with its run's whole id."""
    run = query.run and queries.find_run(reader, query.run).experiment_id
    selection = Selection(**{**query.model_dump(include=set(Selection.model_fields)), "run": run or None})
    if selection.fields():
        with reader.read() as db:
            queries.check_fields(db, selection)
    return selection


def _json(answer: Model) -> Response:
    """Unlike FastAPI's encoder, the models' own takes NaN and half a surrogate pair."""
    return Response(answer.to_json(), media_type="application/json")


@api.get("/evals")
def list_evals(reader: _Reader) -> list[queries.EvalName]:
    """The names of the evals, the most recently run first."""
    with reader.read() as db:
        return queries.eval_names(db)


@api.get("/runs", response_model=queries.RunPage)
def list_runs(
    reader: _Reader,
    name: str | None = None,
    q: Annotated[str, Query(max_length=200)] = "",
    offset: _Offset = 0,
    limit: _Limit = 100,
) -> Response:
    """Runs, newest first. One that did not finish may have no summary: ask for its progress."""
    with reader.read() as db:
        return _json(queries.page_of_runs(db, name, q, offset, limit))


@api.get("/runs/{run}", response_model=Experiment)
def get_run(run: _Run) -> Response:
    """One run's record."""
    return _json(run)


@api.get("/runs/{run}/progress", response_model=queries.Progress)
def get_progress(reader: _Reader, run: _Run) -> Response:
    """A run's figures, final or so far."""
    return _json(queries.progress(reader, run))


@api.get("/runs/{run}/breakdown", response_model=queries.Breakdown)
def get_breakdown(reader: _Reader, run: _Run) -> Response:
    """The histogram of a run's scores, and its unscored rows by cause."""
    with reader.read() as db:
        return _json(queries.breakdown(db, run.experiment_id, reader.cause_kind))


@api.get("/runs/{run}/questions", response_model=queries.GroupPage)
def list_questions(
    reader: _Reader, run: _Run, sort: str = "index", offset: _Offset = 0, limit: _Limit = 100
) -> Response:
    """A run's questions, each with its repeats."""
    return _json(queries.page_of_questions(reader, run.experiment_id, sort, offset, limit))


@api.get("/runs/{run}/questions/count")
def count_questions(reader: _Reader, run: _Run) -> shapes.Count:
    """How many questions a run has, scored or not."""
    with reader.read() as db:
        return shapes.Count(count=queries.count_questions(db, run.experiment_id))


@api.get("/runs/{run}/steps")
def list_steps(reader: _Reader, run: _Run) -> list[queries.Step]:
    """A training run's reward, step by step."""
    key = run.experiment_id
    with reader.read() as db:
        return reader.remember(db, ("steps", key), [f"run:{key}"], lambda: queries.training_steps(db, key))


@api.get("/runs/{run}/conduct", tags=["internal"])
def list_conduct(reader: _Reader, run: _Run) -> list[queries.Conduct]:
    """A training run's parts of the reward, turns and mistakes, step by step."""
    return queries.conduct_by_step(reader, run.experiment_id)


@api.get("/runs/{run}/validation", response_model=queries.RunPage, tags=["internal"])
def get_validation(reader: _Reader, run: _Run) -> Response:
    """The run that holds a training run's validation rollouts, if it has one."""
    with reader.read() as db:
        return _json(queries.RunPage(runs=queries.validation_of(db, run), more=False))


@api.get("/runs/{run}/steps/{step}", response_model=queries.GroupPage)
def list_groups(reader: _Reader, run: _Run, step: _Offset, offset: _Offset = 0, limit: _Limit = 100) -> Response:
    """The groups of one training step."""
    with reader.read() as db:
        return _json(queries.page_of_step(db, run.experiment_id, step, offset, limit))


@api.get("/rows", response_model=queries.RowPage)
def list_rows(reader: _Reader, query: Annotated[_RowsQuery, Query()]) -> Response:
    """Rollouts: those of a run in dataset order, and otherwise the newest first."""
    return _json(queries.page_of_rows(reader, _selection(reader, query), query.sort, query.offset, query.limit))


@api.get("/count")
def count_rows(reader: _Reader, query: Annotated[Selection, Query()]) -> shapes.Count:
    """How many rollouts match. It is apart from the list, which is much quicker."""
    selection = _selection(reader, query)
    with reader.read() as db:
        return shapes.Count(count=queries.count_rows(db, selection))


@api.get("/rows/{rollout_id:path}", response_model=queries.RowDetail)
def get_row(reader: _Reader, rollout_id: str) -> Response:
    """One whole rollout, with its siblings."""
    with reader.read() as db:
        return _json(queries.row_detail(db, rollout_id))


@api.get("/text/{rollout_id:path}", response_model=shapes.RowText, tags=["internal"])
def get_row_text(reader: _Reader, rollout_id: str) -> Response:
    """A rollout's JSON as a string, since a browser that parses it reorders keys and rounds numbers."""
    with reader.read() as db:
        return _json(shapes.RowText(text=queries.row_detail(db, rollout_id).row.to_json()))


@api.get("/tokens/{rollout_id:path}", response_model=shapes.Tokens)
def get_tokens(reader: _Reader, rollout_id: str) -> Response:
    """The samples that a trainer gets from a rollout, with loss mask and logprobs."""
    with reader.read() as db:
        _, row = queries.whole_row(db, rollout_id)
    return _json(token_view(row))


@api.get("/fields")
def list_fields(reader: _Reader, query: Annotated[Selection, Query()]) -> list[str]:
    """Fields to filter and pivot by. Any other JSON path works too."""
    selection = _selection(reader, query)
    with reader.read() as db:
        return queries.known_fields(db, selection)


@api.get("/pivot", response_model=queries.Pivot)
def get_pivot(reader: _Reader, query: Annotated[PivotQuery, Query()]) -> Response:
    """One field, summed up for each combination of others."""
    query = query.model_copy(update={"run": _selection(reader, query).run})
    with reader.read() as db:
        return _json(reader.remember(db, query, [query.topic()], lambda: queries.pivot(db, query)))


@api.get("/compare/{a}/{b}", response_model=shapes.Comparison)
def compare_runs(reader: _Reader, a: RunRef, b: RunRef) -> Response:
    """The paired difference of two runs."""
    return _json(_compare.compare(reader, a, b).figures)


@api.get("/compare/{a}/{b}/pairs", response_model=shapes.PairPage)
def list_pairs(
    reader: _Reader, a: RunRef, b: RunRef, show: _compare.Change = "regressed", offset: _Offset = 0, limit: _Limit = 100
) -> Response:
    """The questions that two runs share, the largest change first."""
    return _json(_compare.page_of_pairs(reader, _compare.compare(reader, a, b), show, offset, limit))


@api.get("/standings", response_model=Standings, tags=["internal"])
def get_standings(
    reader: _Reader, run: Annotated[list[str], Query(max_length=MOST_RUNS)], by: str | None = None
) -> Response:
    """Several runs on their shared questions, with cost and latency, split by a field if one is given."""
    runs = [queries.find_run(reader, ref) for ref in run]
    topics = [f"run:{found.experiment_id}" for found in runs]
    with reader.read() as db:
        return _json(reader.remember(db, ("standings", by, *topics), topics, lambda: standings(db, runs, by)))


@api.get("/export", response_class=StreamingResponse)
def export(reader: _Reader, query: Annotated[_ExportQuery, Query()]) -> Response:
    """The matching rollouts as a file."""
    selection = _selection(reader, query)
    if selection.run and query.format == "jsonl" and selection == Selection(run=selection.run):
        lines = export_run(reader.store, queries.find_run(reader, selection.run))
    else:
        with reader.read() as db:
            keys = queries.row_keys(db, selection, "index")
        lines = export_rows(_whole_rows(reader, keys), query.format)
    name = "".join(char if char.isascii() and char.isalnum() else "-" for char in selection.run or "rows")
    return StreamingResponse(
        _in_chunks(lines),
        media_type="text/csv" if query.format == "csv" else "application/jsonl",
        headers={"Content-Disposition": f'attachment; filename="{name}.{query.format}"'},
    )


def _whole_rows(reader: Reader, keys: Sequence[int]) -> Iterator[EvaluationRow]:
    # No transaction stays open while the client reads: it would keep the write-ahead log from being reused.
    for start in range(0, len(keys), _ROWS_PER_READ):
        with reader.read() as db:
            rows = queries.read_rows(db, list(keys[start : start + _ROWS_PER_READ]))
        yield from rows


def _in_chunks(lines: Iterator[str]) -> Iterator[str]:
    """Each chunk costs a hop between threads."""
    chunk = ""
    for line in lines:
        chunk += line
        if len(chunk) > _CHARACTERS_PER_CHUNK:
            yield chunk
            chunk = ""
    yield chunk
