"""A small file that stands for a huge one is refused at once, in little memory."""

import gzip
import io
import subprocess
import sys
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from tests.support.jobs import command, saved
from tests.support.workbooks import ods_cell, ods_of, ods_row, sheet, xlsx, zipped

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")

_CAPPED = """
import atexit, resource, time
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
peak = lambda: open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
atexit.register(lambda: print(time.process_time(), peak()))
"""

pytestmark = pytest.mark.sweep


def repeated_ods(rows, columns):
    cells = ods_cell("x", f'table:number-columns-repeated="{columns}"')
    return ods_of({"Data": ods_row(ods_cell("text") + ods_cell("label")) + ods_row(cells, rows)})


def gzipped(start, piece, copies):
    return gzip.compress(start) + gzip.compress(piece) * copies


def xlsx_ending_in(xml):
    with zipfile.ZipFile(io.BytesIO(xlsx(Data=sheet([["text", "label"], ["a", "b"]])))) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    return zipped({k: v.replace(b"</sheetData>", xml + b"</sheetData>") for k, v in parts.items()})


def long_parquet():
    file, table = io.BytesIO(), pyarrow.table({"text": ["a" * 2**26], "label": ["b"]})
    pyarrow.parquet.write_table(table, file, compression="zstd")
    return file.getvalue()


FILES = {
    "repeats.ods": (lambda: repeated_ods(900_000, 9_000), "more than 20,000,000 cells"),
    "fewer-repeats.ods": (lambda: repeated_ods(900_000, 2), "limit is 100,000"),
    "line.csv.gz": (lambda: gzipped(b"text,label\n", b"z" * 2**23, 256), "16,777,216 characters"),
    "line.json.gz": (lambda: gzipped(b'[{"text": "', b"z" * 2**23, 256), "16,777,216 characters"),
    "blanks.csv.gz": (lambda: gzipped(b"text,label\n", b",\n" * 2**22, 256), "blank lines"),
    "stray.xlsx": (
        lambda: xlsx(Data=sheet([["remark"]], more={(2**20 - 1, 700): "oops"})),
        'Its columns are "remark".',
    ),
    "wide-row.xlsx": (lambda: xlsx_ending_in(b"<row>" + b"<c/>" * 2**22 + b"</row>"), "elements"),
    "packed.xlsx": (lambda: xlsx_ending_in(b" " * 2**26), "limit is 200 times"),
    "packed.parquet": (long_parquet, "limit is 200 times"),
    "wrong-header.csv": (lambda: b"remark,label\n" + b"a,b\n" * 8_000_000, "no column `text`"),
    "wrong-field.jsonl": (lambda: b'{"remark": 1}\n' * 4_000_000, "no column `text`"),
}


@pytest.mark.parametrize("name", FILES)
def test_the_refusal_is_quick_and_names_the_limit(name, tmp_path):
    write, said = FILES[name]
    args = ["init", saved(tmp_path, name, write()), "--output", tmp_path / "task.toml"]
    done = subprocess.run(command(*args, prelude=_CAPPED), capture_output=True, text=True)
    assert done.returncode == 1 and said in done.stderr, done.stderr
    seconds, kilobytes = map(float, done.stdout.split())
    assert seconds < 6 and kilobytes < 400_000
