"""Qualtrics puts two more rows under the header: the questions, and each column's import id."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from scorer.tables.records import Record

_IMPORT_ID = re.compile(r"""\{["']ImportId["']:""")
# How the questions' row spells the columns that every survey has. Workbooks have only that row.
_HEADINGS = {"ResponseId": "Response ID", "StartDate": "Start Date", "V1": "ResponseID"}


def without_survey_headers(records: Iterator[Record]) -> Iterator[Record]:
    """They outlive a conversion to another format, and come again where exports were joined."""
    top = list(islice(records, 2))
    last = max((at for at, record in enumerate(top) if _is_header(record)), default=-1)
    if last < 0:
        yield from chain(top, records)
        return
    headers = [record.cells for record in top[: last + 1]]
    for record in chain(top, records):
        if record.cells not in headers:
            yield record._replace(is_revised=True)


def _is_header(record: Record) -> bool:
    ids = sum(isinstance(c, str) and bool(_IMPORT_ID.match(c)) for c in record.cells.values())
    is_questions = any(record.cells.get(name) == heading for name, heading in _HEADINGS.items())
    return is_questions or 2 * ids >= len(record.cells) > 0
