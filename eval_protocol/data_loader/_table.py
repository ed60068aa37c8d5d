"""CSV, TSV and sheets as spreadsheets and people save them. Cells stay text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from eval_protocol.data_loader._faults import MAX_RECORD_CHARACTERS, TOO_LARGE, Cells, Fault, Placed, excerpt
from eval_protocol.data_loader._names import is_known
from eval_protocol.data_loader._text import split_lines

_DELIMITERS = ",;\t|"
SAMPLE_LINES = 200
_MOST_TITLE_ROWS = 20
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_QUOTING_ADVICE = 'Put the whole cell in quotes, and write each " inside it as ""'

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    """Empty for a sheet."""
    header_line: int
    header: list[str]
    known_names: int
    regular: bool
    """Most sampled rows are as wide as the header."""

    @property
    def fit(self) -> tuple[int, bool, bool]:
        several = sum(1 for name in self.header if name.strip()) > 1
        return self.known_names, several, self.regular

    @property
    def padded(self) -> bool:
        """Spaces around the header's delimiters mean that the spaces around every cell are layout too."""
        later = [name for name in self.header[1:] if name]
        return bool(later) and all(name.startswith(" ") for name in later)


def read_table(chunks: Iterator[str], usual_delimiter: str) -> Placed:
    # The limit is the whole process's, and its default refuses a long document in a cell.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    lines = (line.lstrip("\ufeff").rstrip("\x1a") for line in split_lines(chunks))
    sample = _take_sample(lines)
    delimiters = usual_delimiter + _DELIMITERS.replace(usual_delimiter, "")
    if sample and (declared := _DECLARED_DELIMITER.fullmatch(sample[0])) and declared[1] not in '"\n':
        delimiters, sample[0] = declared[1], "\n"
    layouts = [
        layout
        for delimiter in delimiters
        if (layout := _find_header(list(_rows(sample, delimiter=delimiter)), delimiter))
    ]
    if not layouts:
        return
    layout = max(layouts, key=lambda layout: layout.fit)
    body = sample[layout.header_line - 1 :]
    options = {"delimiter": layout.delimiter, "skipinitialspace": layout.padded, "strict": True}
    if layout.delimiter == "\t" and _quotes_are_text(body):
        options["quoting"] = csv.QUOTE_NONE
    yield from _records(_rows(chain(body, lines), layout.header_line, **options), layout)


def read_grid(rows: Iterator[Row]) -> Placed:
    """A sheet's rows, which are not blank and have no blank cells at their ends."""
    sample = list(islice(rows, SAMPLE_LINES))
    if layout := layout_of(sample):
        width = max(at for at, name in enumerate(layout.header, 1) if name)
        yield from _records(
            (_widened(row, width) for row in chain(sample, rows) if row[0] >= layout.header_line), layout
        )


def layout_of(sample: Sequence[Row]) -> _Layout | None:
    width = max((len(cells) for _, cells in sample), default=0)
    return _find_header([_widened(row, width) for row in sample], "")


def _widened(row: Row, width: int) -> Row:
    return row[0], row[1] + [""] * (width - len(row[1]))


def _take_sample(lines: Iterator[str]) -> list[str]:
    sample, size = [], 0
    for line in islice(lines, SAMPLE_LINES):
        sample.append(line)
        size += len(line)
        if size > 1_000_000:
            break
    return sample


def _rows(lines: Iterable[str], first_line: int = 1, **options: Any) -> Iterator[Row]:
    """The rows that are not blank, each with the line that it starts on."""
    reader = csv.reader(lines, **options)
    line = first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise Fault(f"{TOO_LARGE}, or a quote in it never closes", line) from None
        problem = "a quote never closes" if "end of data" in str(error) else "text follows a closing quote"
        raise Fault(f"{problem}. {_QUOTING_ADVICE}", line) from None


def _find_header(rows: Sequence[Row], delimiter: str) -> _Layout | None:
    if not rows:
        return None
    layouts = []
    for at, (line, header) in enumerate(rows[:_MOST_TITLE_ROWS]):
        known = sum(map(is_known, header))
        fitting = [len(cells) == len(header) for _, cells in rows[at + 1 :]]
        if at == 0 or _follows_a_title(rows[: at + 1], known, fitting):
            layouts.append(_Layout(delimiter, line, header, known, regular=2 * sum(fitting) > len(fitting)))
    return max(layouts, key=lambda layout: layout.fit)


def _follows_a_title(rows: Sequence[Row], known: int, fitting: Sequence[bool]) -> bool:
    """Whether the last of `rows` can be the header. It takes good evidence, since all above it is dropped."""
    *above, width = (sum(1 for cell in cells if cell.strip()) for _, cells in rows)
    (title_line, title), (line, _) = rows[-2:]
    set_apart = line > title_line + 1 or not title[-1].strip()
    if known and max(above) == width:  # Only a title with the delimiter in it, or over a single column.
        named_above = any(is_known(cell) for _, cells in rows[:-1] for cell in cells)
        return not named_above and (set_apart or len(above) == 1)
    if known:
        return max(above) < width
    return max(above) == 1 < width and all(fitting) and (set_apart or len(fitting) > 2)


def _quotes_are_text(lines: Sequence[str]) -> bool:
    """Many programs write TSV with no quoting at all, so that a cell may begin with a quote and go on after it."""
    filled = [line for line in lines if line.strip()]
    if len({line.count("\t") for line in filled}) > 1:
        return False
    try:
        return sum(1 for _ in _rows(filled, delimiter="\t", strict=True)) != len(filled)
    except Fault:
        return True


def _records(rows: Iterator[Row], layout: _Layout) -> Placed:
    line, header = next(rows, (0, []))
    names = _column_names(header, line)
    width, padded = len(names), layout.padded
    for line, cells in rows:
        if cells == header:  # Files that were joined.
            continue
        if len(cells) < width or any(map(str.strip, cells[width:])):
            if not layout.delimiter:
                raise Fault("a cell lies to the right of the header. Name its column, or clear it", line)
            count = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
            raise Fault(
                f"the row has {count}, but the header on line {layout.header_line} has {width}. "
                f"Remove notes and totals, and put cells that hold {layout.delimiter!r} or a line break in quotes",
                line,
            )
        if sum(map(len, cells)) > MAX_RECORD_CHARACTERS:
            raise Fault(TOO_LARGE, line)
        record = dict(zip(names, map(str.strip, cells) if padded else cells, strict=False))
        yield f"line {line}", Cells(item for item in record.items() if item[1] or not item[0].startswith("Unnamed: "))


def _column_names(header: Sequence[str], line: int) -> list[str]:
    names = [name.strip() for name in header]
    while names and not names[-1]:
        names.pop()
    names = [name or f"Unnamed: {index}" for index, name in enumerate(names)]
    for name, count in Counter(names).items():
        if count > 1:
            raise Fault(f"the header has {count} columns named {excerpt(name)}. Rename or remove one", line)
    return names
