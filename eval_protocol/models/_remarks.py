"""Things worth saying once about a whole run. They are counted on each row, so they go wherever it goes."""

import re

from eval_protocol.models._row import EvaluationRow

REMARKS = "remarks"
_MOST_KINDS = 20
_FIELD = re.compile(r"\{(count|of|rows|s)\}")


def remark(row: EvaluationRow, sentence: str, count: int = 1, *, of: int = 0) -> None:
    """Have the run's summary say `sentence`, unless the counts add up to 0, or an {of} in it does.

    In it, {count} and {of} are the sums over the run, {rows} is how many rows had a count, and {s} ends a plural.
    """
    execution = row.execution_metadata
    remarks = remarks_of(row)
    so_far, of_so_far = remarks.get(sentence, (0, 0))
    remarks[sentence] = [so_far + int(count), of_so_far + int(of)]
    execution.extra = {**(execution.extra or {}), REMARKS: remarks}


def remarks_of(row: EvaluationRow) -> dict[str, list[int]]:
    """A copy. `extra` is the user's too, so whatever else is under this name is passed over."""
    found = (row.execution_metadata.extra or {}).get(REMARKS)
    if not isinstance(found, dict):
        return {}
    return {
        sentence: list(counts)
        for sentence, counts in found.items()
        if isinstance(counts, list) and [type(count) for count in counts] == [int, int]
    }


class RemarkTotals:
    def __init__(self) -> None:
        self._totals: dict[str, tuple[int, int, int]] = {}

    def add(self, row: EvaluationRow) -> None:
        for sentence, (count, of) in remarks_of(row).items():
            if sentence in self._totals or len(self._totals) < _MOST_KINDS:
                counted, counted_of, rows = self._totals.get(sentence, (0, 0, 0))
                self._totals[sentence] = counted + count, counted_of + of, rows + bool(count)

    def sentences(self) -> list[str]:
        return list(self.by_kind().values())

    def by_kind(self) -> dict[str, str]:
        return {
            sentence: _worded(sentence, count, of, rows)
            for sentence, (count, of, rows) in sorted(self._totals.items())
            if count and (of or "{of}" not in sentence)
        }


def _worded(sentence: str, count: int, of: int, rows: int) -> str:
    values = {"count": f"{count:,}", "of": f"{of:,}", "rows": f"{rows:,}", "s": "s" * (count != 1)}
    return _FIELD.sub(lambda field: values[field[1]], sentence)
