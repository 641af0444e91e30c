"""Files as Hugging Face, pandas, Excel and chat models write them, from the file to the request."""

import io
import json
import re
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scorer.errors import InvalidRequest
from scorer.tables.python_text import structure_in
from scorer.tasks.placeholders import fill
from tests.support.jobs import lines_of, run, saved


@pytest.fixture
def sent(service, tmp_path):
    """Runs a job, and gives each row's input as the service got it, or the row's error."""

    def job(name, content, task='prompt = "{text}"\ncandidates = ["negative", "positive"]'):
        rows, out = saved(tmp_path, name, content), tmp_path / "out.jsonl"
        flags = ["--task", saved(tmp_path, "task.toml", task)] if task else []
        done = run("batch", rows, *flags, "-o", out, "--url", service.url, "--concurrency=1")
        if not out.exists():
            return done.stderr
        inputs = (item.get("input", item) for item in service.scored)
        return [
            e["message"] if (e := line.get("error")) else next(inputs) for line in lines_of(out)
        ]

    return job


def parquet(table):
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file)
    return file.getvalue()


def sheet(rows, corner=0):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes"])
    data = book.create_sheet("Data")
    for row in [[]] * corner + rows:
        data.append([None] * corner + row)
    book.save(file)
    return file.getvalue()


NESTED_TASK = 'prompt = "{q.stem} {q.hints.1}"\ncandidates_from = "options.text"'
NESTED = {"Q": {"stem": "Why?", "hints": ["a", "b"]}, "options": {"text": ["it's", "no"]}}
NESTED_FORMS = {
    "in.jsonl": json.dumps(NESTED),
    "in.parquet": parquet(pyarrow.Table.from_pylist([NESTED])),
    "in.tsv": f"Q\toptions\n{NESTED['Q']}\t{{'text': array([\"it's\", 'no'], dtype=object)}}\n",
    "flat.jsonl": json.dumps(
        NESTED | {"Q": {"stem": "?", "hints": "ab"}, "q.stem": "Why?", "q.hints.1": "b"}
    ),
}


@pytest.mark.parametrize("name", NESTED_FORMS)
def test_dotted_names_reach_nested_fields(name, sent):
    assert sent(name, NESTED_FORMS[name], NESTED_TASK) == [
        {"q.stem": "Why?", "q.hints.1": "b", "options.text": ["it's", "no"]}
    ]


def test_a_nested_field_that_no_row_has_stops_the_job(sent):
    assert "no column `q.stem`" in sent("in.jsonl", '{"q": {"stam": "a"}}', NESTED_TASK)


def test_the_service_reaches_nested_fields_too():
    values = {"a": {"b": "deep", "c.d": [1, {"e": 2}], "f": "text"}, "a.b": "flat"}
    assert fill("{a.b} {a.c.d}", values | {"a": {"c.d": 0}}) == "flat 0"
    assert fill("{a.b} {a.1.e} {a.0}", {"a": [1, {"e": 2}], "a.b": "flat"}) == "flat 2 1"
    for name in ("a.x", "a.f.0", "a.", ".a", "x"):
        with pytest.raises(InvalidRequest, match=f"no `{name}`"):
            fill(f"{{{name}}}", values)


def test_a_python_list_is_read_and_numpys_is_never_joined(sent):
    cells = ["""['a', "it's", 'é\\n']""", "[np.str_('a'), 1.50]", '["a", 1e3]']
    cells += ["['a' 'b']", "['a', 'b' 'c']", "[1 -2]", "[1. 2.]"]
    rows = "text\tlist\n" + "".join(f"t\t{cell}\n" for cell in cells)
    found = sent("in.tsv", rows, 'prompt = "{text}"\ncandidates_from = "list"')
    lists = [json.loads(row["list"]) for row in found[:3]]
    assert lists == [["a", "it's", "é\n"], ["a", "1.50"], ["a", "1e3"]]
    assert all("without commas, as NumPy" in message for message in found[3:]) and len(found) == 7


def test_requests_in_a_spreadsheet_may_be_in_pythons_spelling(sent):
    good, bad = sent("in.tsv", "prompt\tcandidates\np\t['a', 'b']\np\t['a' 'b']\n", task=None)
    assert good == {"prompt": "p", "candidates": ["a", "b"]} and "NumPy" in bad


_SCALARS = st.none() | st.booleans() | st.integers() | st.text()


@settings(max_examples=60)
@given(
    st.recursive(
        _SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=5
    )
)
def test_whatever_python_prints_is_read_back(value):
    assert structure_in(repr(value)) == value


def test_times_that_python_cannot_hold_spoil_nothing(sent):
    time = pyarrow.timestamp("ns")
    columns = {
        "text": pyarrow.array([1, 10**9], time),
        "zoned": pyarrow.array([1, None], pyarrow.timestamp("ns", "UTC")),
        "took": pyarrow.array([1, 2], pyarrow.duration("ns")),
        "clock": pyarrow.array([1, 2], pyarrow.time64("ns")),
        "far": pyarrow.array([2**30, 0], pyarrow.date32()),
        "deep": pyarrow.array([[{"at": 1}], None], pyarrow.list_(pyarrow.struct({"at": time}))),
        "map": pyarrow.array([[("at", 1)], []], pyarrow.map_(pyarrow.string(), time)),
    }
    assert sent("in.parquet", parquet(pyarrow.table(columns))) == [
        {"text": "1970-01-01 00:00:00.000000001"},
        {"text": "1970-01-01 00:00:01"},
    ]


@pytest.mark.parametrize("corner", [0, 27])
def test_a_cell_without_a_value_fails_its_row_if_the_task_uses_it(corner, sent):
    rows = [["id", "text", "spare"], [1, "#N/A"], ["#REF!", "a", "#DIV/0!"], [3, "=A1"]]
    rows += [[None, None, "#N/A"], [None, "#NAME?"], [None, "=A1"]]
    error, fine, formula, *bare = sent("in.xlsx", sheet(rows, corner))
    assert error == "`text` holds the error #N/A." and fine == {"text": "a"}
    assert "formula with no stored value" in formula
    assert bare == ["`text` holds the error #NAME?.", formula]


def test_a_formulas_stored_value_is_used_even_if_it_is_empty(sent):
    file = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(sheet([["text", "n"], ["=A8", 1], ["=A9", 2]]))) as unsaved,
        zipfile.ZipFile(file, "w") as computed,
    ):
        for name in unsaved.namelist():
            xml = unsaved.read(name).replace(b'"><f>', b'" t="str"><f>')
            computed.writestr(name, re.sub(rb"A8</f>.*?</c>", b"A8</f><v>kept</v></c>", xml))
    task = 'prompt = "{n}: {text}"\ncandidates = ["negative", "positive"]'
    assert [row["text"] for row in sent("in.xlsx", file.getvalue(), task)] == ["kept", ""]


def test_a_job_that_began_without_counting_bare_errors_keeps_its_numbers(sent, service, tmp_path):
    content = sheet([["text"], ["a"], ["#N/A"], ["b"], ["c"]])
    sent("in.xlsx", content)
    out, state = tmp_path / "out.jsonl", tmp_path / "out.jsonl.job"
    first = out.read_text().splitlines(keepends=True)[0]
    out.write_text(first + first.replace('"row":1', '"row":2'))
    older = {
        k: v for k, v in json.loads(state.read_text()).items() if k not in ("rows", "precision")
    }
    state.write_text(json.dumps(older))
    service.scored = [{"input": {"text": "a"}}, {"input": {"text": "b"}}]
    assert sent("in.xlsx", content) == [{"text": text} for text in "abc"]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("```csv\ntext,n\na,1\nb,2\n```\n", ["a", "b"]),
        ("Here it is:\n\n```\ntext\na\nb\n```\n\nAnything else, then?\n", ["a", "b"]),
        ("text,n\na,1\n```\n\n", ["a"]),
        ('text,n\n```,1\n"x\n```\ny",2\n', ["```", "x\n```\ny"]),
        ("text\na\n```\n", ["a", "```"]),
    ],
)
def test_a_markdown_fence_is_no_row(content, texts, sent):
    assert sent("in.csv", content) == [{"text": text} for text in texts]


def test_a_second_markdown_block_is_not_dropped(sent):
    assert "several Markdown" in sent("in.csv", "```\ntext\na\n```\nMore:\n```\ntext\nb\n```\n")
