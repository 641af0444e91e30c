"""A user's file as numbered rows, checked from end to end before any model loads."""

import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from scorer.charset import Undecodable
from scorer.errors import ScorerError, quoted
from scorer.tables.formats import open_source
from scorer.tables.grid import is_blank, unique_names
from scorer.tables.input_file import InputFile
from scorer.tables.nested import nested_values
from scorer.tables.records import Record, Source, Unreadable, lacking_value, matches
from scorer.tables.sample import sampled_numbers
from scorer.tables.watch import Watch
from scorer.wire import suggestion

ID = "id"


@dataclass(frozen=True)
class Row:
    number: int  # From 1. Blank lines and the header do not count.
    cells: dict[str, Any]  # Everything, by the file's own names.
    values: dict[str, Any]  # The columns that were asked for, by the names that were asked for.
    problem: str | None = None  # Why it cannot be scored.
    from_grid: bool = False  # Then an empty cell may mean "not given", and text may spell a list.


class Table:
    def __init__(
        self, file: InputFile, path: Path, required: Sequence[str], optional: Sequence[str]
    ) -> None:
        self.file, self.path = file, path  # For a pipe, the path is that of a copy.
        self._wanted = list(dict.fromkeys([*required, *optional, ID]))
        self._needed = required or optional
        self.watch = Watch(path, file.name)
        outermost = [name.partition(".")[0] for name in self._wanted if "." in name]
        self._source: Source = open_source(file, path, self._wanted + outermost)
        self.has_header = self._source.header is not None
        self._keeps_valueless = True

        seen = dict.fromkeys(unique_names(self._source.header or ()))
        self._unreached = {name for name in self._wanted if "." in name}
        self.total, first_problem = 0, None
        for cells, problem in self._records():
            self.total += 1
            first_problem = first_problem or problem
            seen.update(dict.fromkeys(cells))
            self._unreached -= nested_values(cells, self._unreached).keys()
        self.columns = list(seen)
        if not self.columns:
            raise Unreadable(
                f"{first_problem} If it is in another format, name that with --format."
                if first_problem
                else "It has no rows."
            )
        self._check_columns(required)
        if not self.total:
            raise Unreadable("It has a header and no rows.")
        # In JSON, two rows may spell one field differently.
        self._spellings = {
            name: matches(name, seen) if self.has_header else _spellings(name, self.columns)
            for name in self._wanted
        }

    def _check_columns(self, required: Sequence[str]) -> None:
        for name in self._wanted:
            found = matches(name, self._source.header or self.columns)
            if len(found) > 1 and self.has_header and (name != ID or ID in required):
                raise Unreadable(
                    f"{len(found)} columns could be `{name}`: {_listed(found)}. Rename all but one."
                )
            if not found and name in required and not self._is_nested(name):
                raise Unreadable(
                    f"It has no column `{name}`.{suggestion(name, self.columns)} Its columns are "
                    f"{_listed(self.columns)}.{self.advice}"
                )

    @property
    def advice(self) -> str:
        """To end a message about a missing column."""
        return self._source.advice

    @property
    def size(self) -> int:
        """How many of the `total` rows are in use."""
        return min(self.file.limit or self.total, self.total)

    @property
    def is_sample(self) -> bool:
        return self.size < self.total

    def has(self, column: str) -> bool:
        return bool(self._spellings[column]) or self._is_nested(column)

    def _is_nested(self, name: str) -> bool:
        return "." in name and name not in self._unreached

    def skip_valueless_rows(self) -> None:
        """Counts a row that has nothing but `Valueless` cells as blank, as some older jobs did."""
        self._keeps_valueless = False
        with _naming(self.file):
            self.total = sum(1 for _ in self._records())

    def numbers(self) -> Iterator[int]:
        """Those of `rows`, without reading the file."""
        if self.is_sample:
            return sampled_numbers(self.total, self.size, self.file.seed)
        return count(1)

    def rows(self, whole_file: bool = False) -> Iterator[Row]:
        """Reads the file again from its start. `whole_file` ignores any limit."""
        numbers = count(1) if whole_file else self.numbers()
        due = next(numbers)
        dotted = list(filter(self._is_nested, self._wanted))
        with _naming(self.file), self.watch:
            for number, (cells, problem) in enumerate(self._records(), 1):
                if number < due:
                    continue
                self.watch.check()
                values = nested_values(cells, dotted)
                for name, spellings in self._spellings.items():
                    if found := [spelling for spelling in spellings if spelling in cells]:
                        values[name] = cells[found[0]]
                    if len(found) > 1 and name not in (ID, *found):
                        problem = f"{len(found)} fields could be `{name}`: {_listed(found)}."
                problem = problem or lacking_value(values, self._needed)
                yield Row(number, cells, values, problem, self._source.is_grid)
                if not (due := next(numbers, 0)):
                    return

    def _records(self) -> Iterator[Record]:
        for cells, problem in self._source.records():
            # Formulas are often filled down past the data, in a column that nothing needs.
            is_spare = self._source.is_grid and not problem and all(map(is_blank, cells.values()))
            if is_spare and self._keeps_valueless:
                is_spare = not lacking_value(nested_values(cells, self._needed), self._needed)
            if not is_spare:
                yield Record(cells, problem)


@contextmanager
def open_table(
    file: InputFile, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[Table]:
    with ExitStack() as stack:
        with _naming(file):
            path = Path(file.path)
            if file.path == "-" or not path.is_file():
                # A pipe can be read only once, and checking and resuming need more than one pass.
                pipe = (
                    sys.stdin.buffer if file.path == "-" else stack.enter_context(path.open("rb"))
                )
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
                with path.open("wb") as copy:
                    shutil.copyfileobj(pipe, copy)
            table = Table(file, path, required, optional)
        yield table


@contextmanager
def _naming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except (Unreadable, Undecodable) as error:
        raise ScorerError(f"Cannot use {file.name}: {error.message}") from None
    except UnicodeError as error:
        raise ScorerError(f"Cannot read {file.name}: {error}. See --encoding.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ScorerError(f"Cannot read {file.name}: {cause}.") from None


def _spellings(name: str, columns: list[str]) -> list[str]:
    return [name] * (name in columns) + matches(name, (c for c in columns if c != name))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:20])) + (", ..." if len(names) > 20 else "")
