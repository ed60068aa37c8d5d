import csv
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter

from eval_protocol.data_loader import load_records, load_rows, read_label_lines
from eval_protocol.exceptions import DatasetError

TABLE = [["ID", "Question", "Answer"], [1, 'Café, "two"\nlines', "007"], [2, "=not a formula", 42], [3, "Empty", None]]
SHOWN = [
    (42.0, "General", "42"),
    (0.1 + 0.2, "General", "0.3"),
    (-1234567890123, "General", "-1234567890123"),
    (7, "000", "007"),
    (2.675, "0.00", "2.68"),
    (0, "0.0", "0.0"),
    (0.256, "0.0%", "25.6%"),
    (-1234.5, '"$"#,##0.00', "-$1,234.50"),
    (-1234.5, "#,##0_);[Red](#,##0)", "(1,235)"),
    (3.5, "#,##0.00\\ [$€-407]", "3.50 €"),
    (0, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$-"),
    (12500, '0.0,"k"', "12.5k"),
    (12345, "0.00E+00", "1.23E+04"),
    (1.5, "# ?/?", "1 1/2"),
    (0.25, "# ?/8", "2/8"),
    (12345678, "00000-0000", "01234-5678"),
    (5, "@", "5"),
    (True, "General", "TRUE"),
    (date(2024, 3, 5), "dd/mm/yyyy", "05/03/2024"),
    (date(2024, 3, 5), "[$-409]dddd, mmmm d, yy;@", "Tuesday, March 5, 24"),
    (date(2024, 3, 5), 14, "2024-03-05"),
    (datetime.fromisoformat("2024-03-05 14:07:09"), "m/d/yyyy h:mm:ss AM/PM", "3/5/2024 2:07:09 PM"),
    (time(0, 1, 30, 500_000), "mm:ss.0", "01:30.5"),
    (timedelta(hours=26, minutes=5), "[h]:mm", "26:05"),
]


def write(path, sheets, **options):
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False, **options}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
            if title == "Hidden":
                sheet.hide()
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.xlsx"


WAYS = {
    "plain": ({"Data": TABLE}, {}),
    "inline strings": ({"Data": TABLE}, {"constant_memory": True}),
    "a title": ({"Data": [["Our questions"], ["March"], [], *TABLE]}, {}),
    "empty rows": ({"Data": [[], TABLE[0], [], TABLE[1], [" "], *TABLE[2:]]}, {}),
    "a margin": ({"Data": [[None, *row] for row in TABLE]}, {}),
    "other sheets": ({"Read me": [["Fill in the next sheet"]], "Data": TABLE, "Empty": [], "Hidden": TABLE[:2]}, {}),
}


@pytest.mark.parametrize(("sheets", "options"), WAYS.values(), ids=WAYS)
def test_a_workbook_gives_the_records_of_its_csv(path, sheets, options):
    with path.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(TABLE)
    assert list(load_records(write(path, sheets, **options))) == list(load_records(path.with_suffix(".csv")))
    assert [row.ground_truth for row in load_rows(path)] == ["007", "42", ""]


@pytest.mark.parametrize("from_1904", [False, True])
def test_numbers_and_dates_are_read_as_they_are_shown(path, from_1904):
    with xlsxwriter.Workbook(path, {"date_1904": from_1904}) as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "answer")
        for number, (value, code, _) in enumerate(SHOWN, 1):
            sheet.write(number, 0, value, book.add_format({"num_format": code}))
    assert [record["answer"] for record in load_records(path)] == [text for *_, text in SHOWN]


def test_a_sheet_is_chosen_by_name(path):
    write(path, {"Train": TABLE, "Test #2": TABLE[:2]})
    assert len(list(load_records(f"{path}#test #2"))) == 1
    with pytest.raises(DatasetError, match=r"several sheets \('Train', 'Test #2'\)"):
        list(load_records(path))
    with pytest.raises(DatasetError, match="no sheet is named 'Dev'"):
        list(load_records(f"{path}#Dev"))


def with_formula(path, **value):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet("S")
        sheet.write_column(0, 0, ["question", "2 + 3?"])
        sheet.write(0, 1, "answer")
        sheet.write_formula(1, 1, "=2+3", **value)
    return path


def test_a_formula_gives_its_value_or_is_refused(path):
    assert [row.ground_truth for row in load_rows(with_formula(path, value=5))] == ["5"]
    with pytest.raises(DatasetError, match="sheet 'S', cell B2: the cell shows the error '#N/A'"):
        list(load_records(with_formula(path, value="#N/A")))
    with pytest.raises(DatasetError, match="cell B2: the formula was never computed"):
        list(load_records(with_formula(path)))
    book = openpyxl.load_workbook(with_formula(path, value=5))
    book.save(path)
    with pytest.raises(DatasetError, match="cell B2: the formula was never computed"):
        list(load_records(path))


def test_faults_name_the_sheet_and_the_row(path):
    with pytest.raises(DatasetError, match="sheet 'S', row 6: 'Question' is empty"):
        list(load_rows(write(path, {"S": [*TABLE, [], ["Total", None, 49]]})))
    with pytest.raises(DatasetError, match="sheet 'S', row 5: a cell lies to the right of the header"):
        list(load_rows(write(path, {"S": [*TABLE, [4, "Q", "A", "check this"]]})))


def test_labels_are_read_from_a_workbook(path):
    write(path, {"Labels": [["Checked in March"], [], ["Row ID", "Label"], [1, True], [2, 0], [3, "Pass"], [4]]})
    assert [(line.row_id, line.passed) for line in read_label_lines(path)] == [("1", True), ("2", False), ("3", True)]


def rewritten(path, name, change):
    with zipfile.ZipFile(write(path, {"S": TABLE})) as archive:
        parts = {part: archive.read(part) for part in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for part, content in parts.items():
            archive.writestr(part, change(content) if name in part else content)
    return path


def test_a_wrongly_stated_size_loses_no_row(path):
    assert len(list(load_records(rewritten(path, "sheet1", lambda xml: xml.replace(b"A1:C4", b"A1:A2"))))) == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda xml: xml + b" " * 21_000_000, "unpacks to 21,"),
        (lambda xml: xml.replace(b"<sst", b'<!DOCTYPE sst [<!ENTITY a "b">]><sst'), "declares XML entities"),
        (lambda xml: xml[:-30], "damaged"),
    ],
)
def test_what_expands_too_far_or_is_damaged_is_refused(path, change, cause):
    with pytest.raises(DatasetError, match=cause):
        list(load_records(rewritten(path, "sharedStrings", change)))


def test_shared_text_counts_each_time_it_is_used(path, monkeypatch):
    monkeypatch.setattr("eval_protocol.data_loader._workbook.MAX_UNPACKED_BYTES", 100_000)
    with pytest.raises(DatasetError, match="over 100,000 characters"):
        list(load_records(write(path, {"S": [["question"], *[["x" * 30_000]] * 4]})))
