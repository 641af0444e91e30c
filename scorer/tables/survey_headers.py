"""Survey tools put more rows under the header, such as the questions. They are no answers."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from scorer.tables.records import Record, loose

_IMPORT_ID = re.compile(r"""\{["']ImportId["']:""")
# How Qualtrics's row of questions spells the columns that every survey has.
_HEADINGS = {"ResponseId": "Response ID", "StartDate": "Start Date", "V1": "ResponseID"}


def without_survey_headers(records: Iterator[Record]) -> Iterator[Record]:
    """They outlive a conversion to another format, and come again where exports were joined."""
    top = list(islice(records, 2))
    last = max((at for at, record in enumerate(top) if _is_qualtrics(record)), default=-1)
    if top and _is_survey_monkey(top[0]):
        last = 0
    if last < 0:
        yield from chain(top, records)
        return
    headers = [record.cells for record in top[: last + 1]]
    for record in chain(top, records):
        if record.cells not in headers:
            yield record._replace(is_revised=True)


def _is_qualtrics(record: Record) -> bool:
    """It has a row of questions and then, except in a workbook, one of import ids."""
    ids = sum(isinstance(c, str) and bool(_IMPORT_ID.match(c)) for c in record.cells.values())
    is_questions = any(record.cells.get(name) == heading for name, heading in _HEADINGS.items())
    return is_questions or 2 * ids >= len(record.cells) > 0


def _is_survey_monkey(record: Record) -> bool:
    """Its one more row has no respondent, and names each question's kind of answer."""
    has_no_id = any(loose(k) == "respondent id" and not v for k, v in record.cells.items())
    return has_no_id and any(
        c in ("Response", "Open-Ended Response") for c in record.cells.values()
    )
