"""A job's output as .xlsx. A workbook cannot be appended to, so it is made once all is scored."""

import hashlib
import io
import logging
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import xlsxwriter

from scorer.errors import ScorerError
from scorer.jobs.backend import Outcome
from scorer.jobs.columns import Layout, csv_cell
from scorer.tables.table import Row

log = logging.getLogger(__name__)

# Excel's limits.
_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARS = 2**20 - 1, 2**14, 2**15 - 1
_EXACT_BELOW = 10**15


def progress_path(workbook: Path) -> Path:
    """Where the scores are kept, so that the job can resume."""
    return workbook.with_name(f".{workbook.name}.jsonl")


def digest_of(workbook: Path) -> str | None:
    return hashlib.sha256(workbook.read_bytes()).hexdigest() if workbook.is_file() else None


def check_size(layout: Layout, rows: int) -> None:
    if rows > _MOST_ROWS or len(layout.header) > _MOST_COLUMNS:
        raise ScorerError(
            f"A sheet holds {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns, and this output has "
            f"{rows:,} and {len(layout.header):,}. End --output in .csv."
        )


def workbook_of(layout: Layout, scored: Iterable[tuple[Row, Outcome]]) -> bytes:
    content, cut = io.BytesIO(), []
    with xlsxwriter.Workbook(content, {"constant_memory": True, "use_zip64": True}) as book:
        sheet = book.add_worksheet("Scores")
        sheet.freeze_panes(1, 0)
        for column, name in enumerate(layout.header):
            _write(sheet, 0, column, name)
        for line, (row, outcome) in enumerate(scored, 1):
            for column, value in enumerate(layout.cells(row, outcome)):
                if _write(sheet, line, column, value) > _MOST_CHARS:
                    cut.append(row.number)
    if cut:
        log.warning(
            "A cell holds %s characters, so longer texts are shown cut: %s, the first in row %d. "
            "They were scored whole, and a .csv output has them whole.",
            *(f"{_MOST_CHARS:,}", f"{len(cut):,}", cut[0]),
        )
    return content.getvalue()


def _write(sheet: Any, line: int, column: int, value: Any) -> int:
    """Text is never a formula, a number or a link. Returns its length."""
    if isinstance(value, bool):
        sheet.write_boolean(line, column, value)
    elif isinstance(value, int | float) and abs(value) < _EXACT_BELOW and math.isfinite(value):
        sheet.write_number(line, column, value)
    elif whole := value if isinstance(value, str) else csv_cell(value):
        text = whole.encode(errors="replace").decode()
        text = text if len(text) <= _MOST_CHARS else f"{text[: _MOST_CHARS - 1]}…"
        if text.startswith("<r>"):  # XlsxWriter would take it for markup of its own.
            sheet.write_rich_string(line, column, text[:1], text[1:2], text[2:])
        else:
            sheet.write_string(line, column, text)
        return len(whole)
    return 0
