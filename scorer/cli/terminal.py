"""Tables for the terminal."""

import io
import sys
from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text


def aligned(
    header: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[int] = ()
) -> str:
    """`right` numbers the columns to align right. No cell is markup, wrapped or cut."""
    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(Text(name), justify="right" if index in right else "left")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    drawn = io.StringIO()
    Console(file=drawn, width=sys.maxsize, force_terminal=False, color_system=None).print(table)
    return "\n".join(line.rstrip() for line in drawn.getvalue().rstrip("\n").split("\n"))
