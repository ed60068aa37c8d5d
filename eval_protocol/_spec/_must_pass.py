"""The rows that fail the test by themselves, whatever the statistics say."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from eval_protocol._spec._evaluation import Evaluation
from eval_protocol._spec._settings import parse_bool
from eval_protocol.exceptions import ConfigurationError, DatasetError
from eval_protocol.models import EvaluationRow


@dataclass(frozen=True)
class MustPass:
    rows: Counter[str]
    """How many of the rows have each id."""
    absent: list[str]
    """Ids that were listed, and that this run does not have."""


def must_pass_rows(evaluation: Evaluation, rows: Iterable[EvaluationRow], *, whole: bool) -> MustPass:
    """`whole` says that these are all the eval's rows, so that one which is not among them is a mistake."""
    marker = evaluation.must_pass
    listed = set() if marker is None or isinstance(marker, str) or callable(marker) else set(map(str, marker))
    counts: Counter[str] = Counter()
    marked = set(listed)
    for row in rows:
        counts[row_id := row.input_metadata.row_id or ""] += 1
        if _is_marked(row, marker) if isinstance(marker, str) else callable(marker) and marker(row):
            marked.add(row_id)
    found = MustPass(
        Counter({key: count for key, count in counts.items() if key in marked}), sorted(listed - set(counts))
    )
    if whole and found.absent:
        raise ConfigurationError(f"must_pass has the id {found.absent[0]!r}, which no row has. Correct or remove it.")
    if whole and not found.rows:
        what = f"no row has a true value in the column {marker!r}" if isinstance(marker, str) else "it marks no row"
        raise ConfigurationError(f"must_pass could never fail: {what}. Mark a row, or remove must_pass.")
    return found


def _is_marked(row: EvaluationRow, column: str) -> bool:
    places = row.input_metadata.dataset_info, row.input_metadata.model_extra, row.model_extra
    value = next((place[column] for place in places if place and column in place), None)
    if isinstance(value, float) or value == "NaN":  # A table with empty cells has 1.0 and NaN, which is stored as text.
        return float(value) > 0
    try:
        return value is not None and bool(str(value).strip()) and parse_bool(str(value))
    except ValueError:
        raise DatasetError(
            f"Row {row.input_metadata.row_id} has {value!r} in the must_pass column {column!r}. Use true or false."
        ) from None
