"""Every kind of workbook gives the rows that a person sees in it."""

import io

import pytest
from python_calamine import CalamineWorkbook

from scorer.errors import ScorerError
from scorer.tables.sheets.number_format import cell_value
from tests.support.jobs import saved
from tests.support.tables import rows_in, texts_in
from tests.support.workbooks import (
    NOT_AVAILABLE,
    WRITERS,
    Formatted,
    ods_cell,
    ods_of,
    ods_row,
    sheet,
)


@pytest.fixture(params=WRITERS)
def book(request, tmp_path):
    """Saves sheets, and gives the path."""
    kind = request.param
    return lambda **sheets: saved(tmp_path, f"in.{kind}", WRITERS[kind](**sheets))


@pytest.mark.parametrize("kind", WRITERS)
def test_plain_cells_read_as_in_calamine(kind, tmp_path):
    rows = [["text", "label"], ["Zoë & <co> 😀", -4], ["x" * 300, Formatted(2.5, "0.0", "2.5")]]
    content = WRITERS[kind](Data=sheet(rows))
    header, *expected = (
        CalamineWorkbook.from_filelike(io.BytesIO(content)).get_sheet_by_index(0).to_python()
    )
    found = rows_in(saved(tmp_path, f"in.{kind}", content))
    assert found == [dict(zip(header, row, strict=True)) for row in expected] and len(found) == 2


def test_the_required_columns_decide_the_sheet(book):
    key, data = sheet([["id", "label"], [1, "urgent"]]), sheet([["text"], ["Printer jam"]])
    assert texts_in(book(Key=key, Data=data)) == ["Printer jam"]


def test_two_sheets_that_fit_stop_the_job_whatever_else_they_have(book):
    samples = sheet([["id", "text", "label"], [1, "A sample", "urgent"]])
    path = book(Samples=samples, Data=sheet([["text"], ["Printer jam"]]))
    with pytest.raises(ScorerError, match=r'"Samples", "Data" all have the columns.*--sheet'):
        rows_in(path)
    assert texts_in(path, sheet="Data") == ["Printer jam"]


def test_an_error_fails_its_row_only_if_the_cell_is_needed(book):
    rows = [["text", "note"], [NOT_AVAILABLE, "a"], [NOT_AVAILABLE], ["fine", NOT_AVAILABLE]]
    assert texts_in(book(Data=sheet(rows))) == [*["`text` holds the error #N/A."] * 2, "fine"]


def test_each_row_of_a_merge_gets_its_value(book):
    rows = [["Week 9"], ["story", "text", "label"], ["A fox", "Who?", "easy"], [None, "Why?"]]
    rows += [["A hen", "When?", "hard"], [None, "How?", "hard"]]
    path = book(Data=sheet(rows, merges=[(0, 0, 0, 2), (2, 0, 3, 0), (2, 2, 3, 2)]))
    assert [list(row.values()) for row in rows_in(path, ["story", "text"])] == [
        ["A fox", "Who?", "easy"],
        ["A fox", "Why?", "easy"],
        ["A hen", "When?", "hard"],
        ["", "How?", "hard"],
    ]


def test_a_number_reads_as_its_cell_shows_it(book):
    cells = [
        Formatted(0.125, "0.0%", "12.5%"),
        Formatted(501, "00000", "00501"),
        Formatted(1299.5, '"$"#,##0.00', "$1,299.50"),
        Formatted(45717, "mmmm yyyy", "March 2025"),
    ]
    path = book(Data=sheet([["text"], *([cell] for cell in cells)]))
    assert texts_in(path) == [cell.shown for cell in cells]


def test_a_stray_cell_is_no_row_and_hides_no_column(book):
    rows = [["text"], *([f"row {n}"] for n in range(100))]
    path = book(Data=sheet(rows, more={(65_535, 200): "oops", (3, 255): "oops"}))
    assert texts_in(path) == [text for (text,) in rows[1:]]
    with pytest.raises(ScorerError, match=r'no column `body`\. Its columns are "text"\.'):
        rows_in(path, ["body"])


def test_a_sheet_without_a_header_takes_its_columns_names(book):
    path = book(Data=sheet([["Too slow", "bad"], ["Quick", "good"]]))
    assert texts_in(path, columns=("text", "label")) == ["Too slow", "Quick"]


def test_an_ods_sheet_gives_dates_times_and_repeated_rows(tmp_path):
    def cell(kind, value, text):
        given = f'office:value-type="{kind}" office:{kind}-value="{value}"'
        return f"<table:table-cell {given}><text:p>{text}</text:p></table:table-cell>"

    rows = ods_row(ods_cell("text")) + ods_row(ods_cell("again"), copies=2)
    rows += ods_row(cell("date", "2025-03-01", "Mar 25"))
    rows += ods_row(cell("date", "2025-03-01T09:30:00", "2025-03-01 9:30"))
    rows += ods_row(cell("time", "PT36H00M00S", "36:00"))
    assert texts_in(saved(tmp_path, "in.ods", ods_of({"Data": rows}))) == [
        *("again", "again", "Mar 25", "2025-03-01 09:30:00", "36:00")
    ]


# LibreOffice 7.4 shows the same, but for the last three.
@pytest.mark.parametrize(
    ("code", "number", "shown"),
    [
        ("0%", 0.07, "7%"),
        ("0.00", 2.675, "2.68"),
        ("#,##0", 1234567.891, "1,234,568"),
        ('"$"#,##0_);("$"#,##0)', -3.456, "($3)"),
        ("[$€-407] #,##0.00", 0.995, "€ 1.00"),
        ("0.00E+00", 1234567.891, "1.23E+06"),
        ("# ?/?", 0.5, "1/2"),
        ("000-00-0000", 123456789, "123-45-6789"),
        ('0.0,,"M"', 1234567.891, "1.2M"),
        ('"Yes";;"No"', 0, "No"),
        ("0.00\\ \\m\\s", 7, "7.00 ms"),
        ("dd/mm/yyyy", 45413, "01/05/2024"),
        ("ddd d mmm", 45413, "Wed 1 May"),
        ("[$-409]mmmm d, yyyy;@", 45413, "May 1, 2024"),
        ("h:mm AM/PM", 0.75, "6:00 PM"),
        ("[h]:mm", 1.5, "36:00"),
        ("yyyy-mm-dd h:mm", 45413.375, "2024-05-01 09:00:00"),
        ("[$-407]d. mmmm yyyy", 45413, "2024-05-01"),
        ("[$-F800]dddd, mmmm dd, yyyy", 45413, "2024-05-01"),
    ],
)
def test_number_formats(code, number, shown):
    assert cell_value(float(number), code, from_1904=False) == shown
