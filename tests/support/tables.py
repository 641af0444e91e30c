"""Reading a file in tests."""

from scorer.tables.input_file import InputFile
from scorer.tables.table import open_table


def rows_in(path, required=("text",), optional=("label",), **options):
    """Each row's values, or its problem."""
    with open_table(InputFile(path, **options), required, optional) as table:
        return [row.problem or row.values for row in table.rows()]


def texts_in(path, **options):
    return [row if isinstance(row, str) else row["text"] for row in rows_in(path, **options)]
