"""Brings the state of a job that an earlier release began up to today's."""

from msgspec.structs import replace

from scorer.jobs.state import State
from scorer.tables.table import Table


def migrate(found: State, now: State, table: Table) -> tuple[State, int | None]:
    """Also gives the first row that the job read otherwise than it is read now, if there is one.
    It may set `table` to number its rows as the job did."""
    misread_from = None
    if found.version == 1:
        if table.is_release_default:
            sheet, encoding = found.sheet or now.sheet, found.encoding or now.encoding
            found = replace(found, sheet=sheet, encoding=encoding)
        if table.first_revised_row:
            misread_from = 1 if table.is_sample else table.first_revised_row
        # It joined with no space where the text left that open, and knew no threshold.
        found = replace(found, threshold=now.threshold, fallback_separator="")
    if found.rows is None or (found.rows != table.total and not misread_from):
        table.skip_valueless_rows()
    return found, misread_from
