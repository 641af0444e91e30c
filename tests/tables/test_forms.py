"""Files as people save them give the rows of a clean one, or an error that names the cause."""

import csv
import gzip
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.errors import ScorerError
from scorer.tables.input_file import InputFile
from scorer.tables.table import open_table
from tests.support.jobs import saved

TEXTS = ["007", "NA", "null", "1.50", ' café, "€5"; ok ', "two\nlines", "a\tb", "x" * 30_000]
ROWS = [[text, "yes"] for text in TEXTS]
OBJECTS = [{"text": text, "label": "yes"} for text in TEXTS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in OBJECTS)


def delimited(rows=ROWS, header=("text", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(objects):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(objects), file, row_group_size=3)
    return file.getvalue()


def read(path, **options):
    """Each row's text, or None for a bad row."""
    with open_table(InputFile(path, **options), ["text"], ["label"]) as table:
        rows = list(table.rows())
    assert [row.number for row in rows] == list(range(1, table.size + 1))
    return [None if row.problem else row.values["text"] for row in rows]


FORMS = {
    "plain.csv": delimited(lineterminator="\n"),
    "bom-crlf.csv": delimited().encode("utf-8-sig"),
    "utf16.txt": delimited(delimiter="\t").encode("utf-16"),
    "utf16-unmarked.csv": delimited().encode("utf-16-le"),
    "semicolons.csv": delimited(delimiter=";"),
    "sep-line.csv": "sep=;\r\n" + delimited(delimiter=";"),
    "title.csv": "Text,\nExported today, by me\n\n" + delimited(),
    "blank-rows.csv": delimited([part for row in ROWS for part in (row, [], ["", " "])]),
    "header-spelling.csv": delimited(header=(" TEXT ", "Label")),
    "joined.csv": delimited(ROWS[:2]) + "\ufeff" + delimited(ROWS[2:]),
    "zipped.tsv.gz": gzip.compress(delimited(delimiter="\t").encode()),
    "plain.jsonl": LINES,
    "spaced.jsonl": LINES.replace("}\n", "}\r\n\r\n").replace('"text"', '"Text"', 3),
    "utf16.jsonl": LINES.encode("utf-16"),
    "nan.jsonl": LINES.replace('"yes"', "NaN"),
    "lines.json": LINES,
    "no-suffix": gzip.compress(LINES.encode()),
    "array.json": json.dumps(OBJECTS, indent=1).encode("utf-8-sig"),
    "array.jsonl": json.dumps(OBJECTS),
    "indented.json": "\n".join(json.dumps(row, indent=1) for row in OBJECTS),
    "table.parquet": parquet(OBJECTS),
    "book.xlsx": workbook(Notes=[["Read me"]], Data=[["Title"], [], ["Text", "label"], *ROWS]),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_text(name, tmp_path):
    assert read(saved(tmp_path, name, FORMS[name])) == TEXTS


@given(st.lists(st.text().map("a{}".format), min_size=1), st.sampled_from(",;\t"))
def test_any_text_survives_csv(tmp_path_factory, texts, delimiter):
    content = delimited([[text, "yes"] for text in texts], delimiter=delimiter)
    path = saved(tmp_path_factory.getbasetemp(), "any.csv", content)
    # Between tabs, a cell with both a tab and a line break can look like two rows.
    ambiguous = delimiter == "\t" and any("\t" in t and set(t) & set("\r\n") for t in texts)
    assert read(path, format="csv" if ambiguous else None) == texts


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("long.csv", "text\n" + "x" * 500_000, ["x" * 500_000]),
        (
            "one-column.csv",
            'text\nHi, text\n"a, b"\n"Hi" I said\n',
            ["Hi, text", "a, b", '"Hi" I said'],
        ),
        ("half-typed.csv", 'id, text, label\n1,"a, b", yes\n2, c, no\n', ["a, b", "c"]),
        ("typed.csv", 'id, text, label\n1, "a, b", yes\n2, c, no\n', ["a, b", "c"]),
        (
            "unquoted.tsv",
            'text\tlabel\n"Hi" I said\tyes\n"open\tno\nc\tno\n',
            ['"Hi" I said', '"open', "c"],
        ),
        ("open-quote.csv", 'text,label\n"a,yes\nb,no\n"c",no\n', [None, "b", "c"]),
        ("too-wide.csv", "text,label\na, b,yes\nc,no\n", [None, "c"]),
        ("nul.csv", "text,label\na\0,yes\n", ["a\0"]),
        (
            "bad-lines.jsonl",
            '[1]\n{"text": "a"}\n{"text": \n{"text": "\\ud800"}',
            [None, "a", None, None],
        ),
        ("separators.jsonl", '{"text": "a\u2028b\x85c"}\n', ["a\u2028b\x85c"]),
        ("numbers.xlsx", workbook(Data=[["text"], [7], [1.5]]), [7, 1.5]),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 16 else "",
)
def test_awkward_rows_spoil_no_others(name, content, texts, tmp_path):
    assert read(saved(tmp_path, name, content)) == texts


TWO_SHEETS = workbook(A=[["text"], ["a"]], B=[["text"], ["b"]])
REFUSED = {
    "typo.csv": ("txet,label\na,b\n", "no column `text`. Did you mean `txet`"),
    "twice.csv": ("Text,TEXT\na,b\n", "2 columns could be `text`"),
    "empty.csv": ("", "no rows"),
    "header.csv": ("text,label\n", "no rows"),
    "russian.csv": ("text\nпривет\n".encode("cp1251"), "--encoding"),
    "sheets.xlsx": (TWO_SHEETS, "--sheet"),
    "cut.json": (json.dumps(OBJECTS)[:100], "not valid JSON after 3 rows"),
    "cut.jsonl.gz": (gzip.compress(LINES.encode())[:-20], "ended before"),
    "cut.parquet": (FORMS["table.parquet"][:-20], "not Parquet"),
    "colons.csv": ("id:text\n1:a\n", "no column `text`.*--delimiter"),
    "bracket.txt": ("[id],text\n1,a\n", "not valid JSON.*--format"),
    "brace.txt": ("{id},text\n1,a\n", "not valid JSON.*--format"),
    "damaged.json": ('[{"text": "é"}, {"text": "'.encode() + b'\xff"}]', "--encoding"),
    "cut.xlsx": (TWO_SHEETS[:-200], "not a workbook"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_cannot_be_used_says_why(name, tmp_path):
    content, said = REFUSED[name]
    with pytest.raises(ScorerError, match=f"{name}: .*{said}"):
        read(saved(tmp_path, name, content))


@pytest.mark.parametrize(
    ("name", "options", "text"),
    [
        ("sheets.xlsx", {"sheet": "b"}, "b"),
        ("russian.csv", {"encoding": "cp1251"}, "привет"),
        ("colons.csv", {"delimiter": ":"}, "a"),
        ("bracket.txt", {"format": "csv"}, "a"),
        ("brace.txt", {"delimiter": ","}, "a"),
    ],
)
def test_options_settle_what_is_ambiguous(name, options, text, tmp_path):
    assert read(saved(tmp_path, name, REFUSED[name][0]), **options) == [text]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("zipped.tsv.gz", "tsv"),
        ("semicolons.csv", "csv"),
        ("plain.jsonl", "jsonl"),
        ("array.json", "json"),
        ("indented.json", "json"),
        ("table.parquet", "parquet"),
        ("book.xlsx", "xlsx"),
    ],
)
def test_a_named_format_wins_over_the_files_name(name, kind, tmp_path):
    assert read(saved(tmp_path, "misnamed.csv", FORMS[name]), format=kind) == TEXTS


def test_a_delimiter_is_refused_where_it_has_no_meaning(tmp_path):
    with pytest.raises(ScorerError, match="xlsx, so --delimiter has no meaning"):
        read(saved(tmp_path, "in.xlsx", FORMS["book.xlsx"]), delimiter=";")


def test_quotes_that_may_join_rows_of_a_tsv_are_named(tmp_path):
    path = saved(tmp_path, "in.tsv", 'text\tlabel\n"So\tyes\nb\tno\nA 7"\tno\nd\tyes\n')
    with open_table(InputFile(path), ["text"]) as table:
        joined, last = table.rows()
    assert 'quote (") joins 3 lines' in joined.problem and "--format tsv" in joined.problem
    assert (last.values["text"], last.problem) == ("d", None)
    assert read(path, format="tsv") == ['"So', "b", 'A 7"', "d"]
    assert read(path, format="csv") == ["So\tyes\nb\tno\nA 7", "d"]
