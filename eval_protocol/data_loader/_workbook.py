"""A sheet of an .xlsx workbook, as the records that its CSV would give."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, BinaryIO
from xml.parsers import expat

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from eval_protocol.data_loader._faults import Fault, Placed, excerpt
from eval_protocol.data_loader._shown import shown
from eval_protocol.data_loader._table import SAMPLE_LINES, Row, layout_of, read_grid

MAX_UNPACKED_BYTES = 200_000_000
MAX_CELLS = 20_000_000
_MAX_ROWS = 1_048_576
# Real workbooks pack up to about 30 to 1. A small one may do as it likes.
_MAX_RATIO, _SMALL_BYTES = 100, 20_000_000
_AS_CSV = "Save the sheet as CSV, which has no such limit"
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")


def read_workbook(file: BinaryIO, sheet_name: str | None) -> Placed:
    try:
        book = _Book(file)
        title = book.choose(sheet_name)
        try:
            for place, record in read_grid(book.rows(title)):
                yield _on_sheet(title, place), record
        except Fault as fault:
            fault.place = _on_sheet(title, fault.place)
            raise
    except (Fault, MemoryError):
        raise
    except Exception as error:  # noqa: BLE001 - the reader passes on whatever a damaged part makes it trip over
        raise Fault(f"the workbook is damaged or cut short ({excerpt(error)}). Save it again") from None


def _on_sheet(title: str, place: str | None) -> str:
    return f"sheet {excerpt(title)}" + (f", {place.replace('line', 'row')}" if place else "")


class _Book:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        with zipfile.ZipFile(file) as archive:
            _check(archive, packed=file.seek(0, 2))
            # Libraries that cannot compute formulas set this, and may store 0 for each.
            self._uncomputed = bool(re.search(rb"fullCalcOnLoad=.(1|true)", archive.read("xl/workbook.xml")))
        self._values = self._load(values=True)

    def _load(self, *, values: bool) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about what would be lost if it were saved.
            book = openpyxl.load_workbook(self._file, read_only=True, data_only=values, keep_links=False)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs state too few rows.
        return book

    @cached_property
    def _formulas(self) -> Any:
        return self._load(values=False)

    def choose(self, name: str | None) -> str:
        titles: list[str] = [sheet.title for sheet in self._values.worksheets]
        if name is not None:
            if found := [title for title in titles if title.strip().casefold() == name.strip().casefold()]:
                return name if name in found else found[0]
            raise Fault(f"no sheet is named {excerpt(name)} (found: {', '.join(map(excerpt, titles[:12]))})")
        visible = [title for title in titles if self._values[title].sheet_state == "visible"] or titles
        if len(visible) == 1:
            return visible[0]
        layouts = {title: layout_of(list(islice(self.rows(title, skim=True), SAMPLE_LINES))) for title in visible}
        filled = {title: layout for title, layout in layouts.items() if layout}
        named = [title for title, layout in filled.items() if layout.known_names]
        if len(filled) <= 1:
            return next(iter(filled), visible[0])
        if len(named) == 1:
            if any(sum(map(bool, layout.header)) > 1 for title, layout in filled.items() if title != named[0]):
                message = (
                    f"Reading only the sheet {named[0]!r} of the workbook. Name a sheet as in data.xlsx#{named[0]}"
                )
                warnings.warn(message, stacklevel=1)
            return named[0]
        choices = named or list(filled)
        raise Fault(
            f"the workbook has several sheets ({', '.join(map(excerpt, choices[:12]))}). "
            f"Name one after the file, as in {excerpt(f'data.xlsx#{choices[0]}')}"
        )

    def rows(self, title: str, *, skim: bool = False) -> Iterator[Row]:
        """Those that are not blank. Skimming takes only text, and so finds no fault in a sheet that is not used."""
        cells = characters = 0
        formulas = _Formulas(lambda: self._formulas[title].iter_rows())
        for number, row in enumerate(_quietly(self._values[title].iter_rows()), 1):
            cells += len(row)
            if cells > MAX_CELLS or number > _MAX_ROWS:
                raise Fault(f"the sheet spans over {MAX_CELLS:,} cells or {_MAX_ROWS:,} rows. {_AS_CSV}")
            texts = (
                ["" if cell.value is None else str(cell.value) for cell in row] if skim else self._texts(row, formulas)
            )
            # Any number of cells can share one stored text.
            if (characters := characters + sum(map(len, texts))) > MAX_UNPACKED_BYTES:
                raise Fault(f"the sheet has over {MAX_UNPACKED_BYTES:,} characters. {_AS_CSV}")
            while texts and not texts[-1].strip():
                texts.pop()
            if texts:
                yield number, texts

    def _texts(self, row: Sequence[Any], formulas: "_Formulas") -> list[str]:
        texts = [""] * len(row)
        for at, cell in enumerate(row):
            if cell is EMPTY_CELL:
                continue
            try:
                lacks_value = cell.value is None or (self._uncomputed and cell.value == 0)
                if cell.data_type == "n" and lacks_value and formulas.has(cell.row, cell.column):
                    raise Fault("the formula was never computed. Open and save the file in a spreadsheet")
                texts[at] = _text(cell)
            except Fault as fault:
                fault.place = f"cell {cell.coordinate}"
                raise
        return texts


class _Formulas:
    """The reader gives values or formulas, so this reads the sheet a second time, only as far as it is asked."""

    def __init__(self, rows: Callable[[], Iterator[Any]]) -> None:
        self._open = rows
        self._rows: Iterator[Any] | None = None
        self._number = 0
        self._row: Sequence[Any] = ()

    def has(self, row: int, column: int) -> bool:
        self._rows = self._rows or _quietly(self._open())
        while self._number < row:
            self._number, self._row = self._number + 1, next(self._rows)
        return bool(self._row[column - 1].data_type == "f")


def _quietly(rows: Iterator[Any]) -> Iterator[Any]:
    """Without the reader's warnings about features, such as drop-down lists, that it would not save."""
    while True:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            row = next(rows, None)
        if row is None:
            return
        yield row


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        raise Fault(f"the cell shows the error {excerpt(value)}. Correct or clear it")
    if isinstance(value, str):
        text = _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
        return text.replace("\r\n", "\n").replace("\r", "\n")
    return str(value).upper() if isinstance(value, bool) else shown(value, cell.number_format or "General")


def _check(archive: zipfile.ZipFile, packed: int) -> None:
    """zipfile never gives more than a part's stated size, so the stated sizes bound what can come out."""
    if "xl/workbook.xml" not in archive.namelist():
        raise Fault("this is a ZIP archive or another kind of workbook, not .xlsx. Save it as CSV, or unpack it")
    size = sum(part.file_size for part in archive.infolist())
    if size > (limit := min(MAX_UNPACKED_BYTES, max(_SMALL_BYTES, packed * _MAX_RATIO))):
        raise Fault(f"the workbook unpacks to {size:,} bytes, over its limit of {limit:,}. {_AS_CSV}")
    for part in archive.infolist():
        parser = expat.ParserCreate()
        parser.StartDoctypeDeclHandler, parser.StartElementHandler = _refuse_entities, _stop
        # Pictures are not XML, and the reader finds the damaged parts that matter.
        with archive.open(part) as stream, suppress(StopIteration, expat.ExpatError):
            while chunk := stream.read(1 << 20):
                parser.Parse(chunk)


def _refuse_entities(name: str, system_id: object, public_id: object, has_declarations: int) -> None:
    if has_declarations:
        raise Fault("the workbook declares XML entities, which can expand without bound. Save it again")


def _stop(*_: object) -> None:
    raise StopIteration
