"""A case's rows: read and checked in full before any model call, then handed out as fresh copies."""

import copy
import hashlib
import itertools
import json
import pickle
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from eval_protocol._spec._cases import Case
from eval_protocol._spec._evaluation import Evaluation
from eval_protocol._spool import Spool
from eval_protocol.data_loader import Record, default_dataset_adapter, load_records, read, row_and_fields
from eval_protocol.exceptions import DatasetError
from eval_protocol.models import EvaluationRow, Message, digest, mend, undo_scoring, without_rollout
from eval_protocol.rollouts import description_of

_NOT_CONTENT: dict[str, Any] = {
    "created_at": True,
    "pid": True,
    "execution_metadata": True,
    "eval_metadata": True,
    "rollout_status": True,
    "input_metadata": {"row_id", "completion_params"},
}


class _Entry(NamedTuple):
    row: EvaluationRow
    content: str
    """A digest of it."""
    fields: Record | None
    """What it was made from, when it came straight from a file."""


class Dataset:
    """`dataset[i]` is a new deep copy of row i, which has its `row_id`. `only` keeps the rows with those ids."""

    def __init__(self, evaluation: Evaluation, case: Case, only: Container[str | None] | None = None) -> None:
        self.available = 0
        """How many rows there were to keep."""
        self._spool = Spool()
        self._unpicklable: dict[int, EvaluationRow] = {}
        self.shared_id: str | None = None
        """An id that rows with different questions have, as when two files both count from 1."""
        fingerprint = hashlib.sha256()
        questions: dict[str | None, int] = {}
        for row, content, fields in _prepared(evaluation, case):
            self.available += 1
            if only is not None and row.input_metadata.row_id not in only:
                continue
            fingerprint.update(f"{row.input_metadata.row_id!a}{content}".encode())
            self._keep(row, fields)
            question = hash(row.get_question())
            if questions.setdefault(row.input_metadata.row_id, question) != question:
                self.shared_id = self.shared_id or row.input_metadata.row_id
        if not self.available:
            why = "no row has one of filtered_row_ids" if evaluation.filtered_row_ids is not None else "it has no rows"
            raise DatasetError(f"The dataset of {evaluation.name} is empty: {why}.")
        self.digest = fingerprint.hexdigest()[:16]

    def _keep(self, row: EvaluationRow, fields: Record | None) -> None:
        # The first model call waits for this, and plain fields are a tenth of their row in time and size.
        kept = row if fields is None else (row.input_metadata.row_id, fields)
        try:
            self._spool.append(pickle.dumps(kept, pickle.HIGHEST_PROTOCOL))
        except (pickle.PicklingError, TypeError, AttributeError):  # It holds a lambda, or an instance of a local class.
            self._unpicklable[len(self)] = row
            self._spool.append(b"")

    def __len__(self) -> int:
        return len(self._spool)

    def __getitem__(self, index: int) -> EvaluationRow:
        kept = pickle.loads(blob) if (blob := self._spool[index]) else copy.deepcopy(self._unpicklable[index])
        if isinstance(kept, EvaluationRow):
            return kept
        row_id, fields = kept
        row = EvaluationRow.model_validate(fields)
        row.input_metadata.row_id = row_id
        return row

    def __iter__(self) -> Iterator[EvaluationRow]:
        return (self[index] for index in range(len(self)))


def _prepared(evaluation: Evaluation, case: Case) -> Iterator[_Entry]:
    """Ids come first, so that the filter can name generated ones, and a prompt added by preprocess_fn keeps them."""
    limit, wanted = evaluation.max_dataset_rows, evaluation.filtered_row_ids
    adapter = evaluation.dataset_adapter
    ids = _RowIds()
    named: Iterator[_Entry]
    if case.source != "input_dataset":
        named = map(ids.name, _given_rows(case))
    elif adapter is None or adapter is default_dataset_adapter:
        named = (ids.name(*row_and_fields(record, place)) for file in case.data for place, record in read(file))
    else:
        records: Iterator[dict[str, Any]] = itertools.chain.from_iterable(map(load_records, case.data))
        if wanted is None:
            records, limit = itertools.islice(records, limit), None
        named = map(ids.name, _checked(adapter(list(records)), "dataset_adapter"))
    if wanted is not None:
        kept = set(map(str, wanted))
        named = (entry for entry in named if entry.row.input_metadata.row_id in kept)
    named = itertools.islice(named, limit)
    if description_of(evaluation.rollout_processor).plays:
        named = map(_to_be_played, named)
    if evaluation.preprocess_fn is None:
        return named
    processed = evaluation.preprocess_fn([copy.deepcopy(entry.row) for entry in named])
    return map(_RowIds(generated=set(ids.counts)).name, _checked(processed, "preprocess_fn"))


def _to_be_played(entry: _Entry) -> _Entry:
    """An earlier run's row starts again from what that run was given."""
    if entry.row.eval_metadata is None:
        return entry
    row = undo_scoring(copy.deepcopy(entry.row))
    return entry if (fresh := without_rollout(row)) is row else _Entry(fresh, entry.content, None)


def _given_rows(case: Case) -> Iterator[EvaluationRow]:
    match case.source:
        case "input_messages":
            return (EvaluationRow(messages=messages) for messages in case.data)
        case "input_rows":
            return _checked(case.data, "input_rows")
    return _checked((row for loader in case.data for result in loader.load() for row in result.rows), "data_loaders")


def _checked(rows: Any, origin: str) -> Iterator[EvaluationRow]:
    if not isinstance(rows, Iterable) or isinstance(rows, EvaluationRow):
        raise DatasetError(f"{origin} must give a list of EvaluationRow, not {type(rows).__name__}.")
    for index, row in enumerate(rows):
        if not isinstance(row, EvaluationRow):
            raise DatasetError(f"{origin} must give EvaluationRows, but item {index} is a {type(row).__name__}.")
        if fault := mend(row):
            raise DatasetError(f"{origin} gave item {index} a value that does not fit. {fault}")
        yield row


class _RowIds:
    """Rows without an id are named after their content. Equal ones are separate questions, so they are numbered."""

    def __init__(self, generated: set[str] | None = None) -> None:
        self.counts: dict[str, int] = {}
        self._generated = generated or set()

    def name(self, row: EvaluationRow, fields: Record | None = None) -> _Entry:
        known, content = _content_digests(row)
        given = row.input_metadata.row_id
        if isinstance(given, str) and given not in self._generated:
            return _Entry(row, content, fields)
        row_id = base = known if given is None else str(given)
        if given is None or given in self._generated:
            count = self.counts[base] = self.counts.get(base, 0) + 1
            row_id = base if count == 1 else f"{base}-{count}"
        if fields is None:  # The row may be the user's own object, which is left as it was.
            row = row.model_copy(update={"input_metadata": row.input_metadata.model_copy()})
        row.input_metadata.row_id = row_id
        return _Entry(row, content, fields)


def _content_digests(row: EvaluationRow) -> tuple[str, str]:
    """The row's generated id, and a digest that also covers its messages' unknown fields, which a scorer can read.

    Baselines that users commit hold the ids, so fields left at their default, as new ones will be, do not count.
    """
    content = row.model_dump(exclude=_NOT_CONTENT, exclude_defaults=True, warnings=False)
    unknown = _take_unknown_fields(row, content)
    for message in content.get("messages", ()):
        for call in message.get("tool_calls") or ():
            call.pop("id", None)  # A missing one was invented at random.
    metadata = content.pop("input_metadata", {})
    info = metadata.pop("dataset_info", None) or {}
    # A loader notes each row's position, which changes when another row is added.
    parts = [content, metadata, {key: value for key, value in info.items() if not str(key).startswith("data_loader_")}]
    known = _short_digest(parts)
    return known, _short_digest([known, unknown]) if any(unknown) else known


def _take_unknown_fields(value: Any, dumped: Any) -> list[dict[str, Any]]:
    """Removes them from the dump of each message, wherever it is: a ground truth can be one too."""
    if isinstance(value, Message):
        return [{name: dumped.pop(name) for name in value.__pydantic_extra__ or () if name in dumped}]
    if isinstance(value, BaseModel):
        value = vars(value) | (value.__pydantic_extra__ or {})
    if isinstance(value, dict) and isinstance(dumped, dict):
        value, dumped = list(map(value.get, dumped)), list(dumped.values())
    unknown = []
    if isinstance(value, (list, tuple)) and isinstance(dumped, (list, tuple)):
        for item, dumped_item in zip(value, dumped, strict=False):
            if isinstance(dumped_item, (dict, list, tuple)):
                unknown += _take_unknown_fields(item, dumped_item)
    return unknown


def _short_digest(parts: list[Any]) -> str:
    try:
        return digest(parts)[:16]
    except TypeError:  # Keys of several types cannot be sorted.
        return digest(json.loads(json.dumps(parts, default=repr, skipkeys=True)))[:16]
