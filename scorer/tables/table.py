"""A user's file as numbered rows, checked from end to end before any model loads."""

import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from scorer.errors import ScorerError, quoted
from scorer.protocol.decoding import suggestion
from scorer.tables.formats import open_source
from scorer.tables.grid import is_blank, unique_names
from scorer.tables.images import list_folder
from scorer.tables.input_file import InputFile
from scorer.tables.nested import nested_values
from scorer.tables.records import ID as ID
from scorer.tables.records import Record, Source, Unreadable, Wanted, lacking_value, matches
from scorer.tables.sample import sampled_numbers
from scorer.tables.survey_headers import without_survey_headers
from scorer.tables.watch import Watch

_FIELDS_WITHIN = 10_000  # Rows of JSON, in which a required field must occur.
_INVISIBLE = "\u200b\u200c\u200d\u2060\ufeff"


@dataclass(frozen=True)
class Row:
    number: int  # From 1. Blank lines and the header do not count.
    cells: dict[str, Any]  # Everything, by the file's own names.
    values: dict[str, Any]  # The columns that were asked for, by the names that were asked for.
    problem: str | None = None  # Why it cannot be scored.
    from_grid: bool = False  # Then an empty cell may mean "not given", and text may spell a list.
    folder: Path = Path()  # Where an image's relative path starts.


class Table:
    """`check` may refuse it for its `columns`. It runs as soon as they are known."""

    def __init__(
        self, file: InputFile, path: Path, wanted: Wanted, check: Callable[["Table"], None] | None
    ) -> None:
        self.file, self.path = file, path  # For a pipe, the path is that of a copy.
        given = Path(file.path)
        self._folder = given if given.is_dir() else given.parent if given.is_file() else Path()
        self._wanted, self._check = wanted, check
        self._needed = wanted.required or wanted.optional
        self.watch = Watch(path, file.name)
        self._source: Source = open_source(file, path, wanted)
        self.has_header = self._source.header is not None
        self._keeps_valueless = True
        self.columns = unique_names(self._source.header or ())
        self._unreached = {name for name in wanted.names if "." in name}
        self.total = 0
        # For a job that scorer 0.1 began: the first row that it read or numbered otherwise, and
        # whether it chose this sheet and encoding without being told.
        self.first_revised_row: int | None = None
        self.is_release_default = self._source.is_release_default
        self._survey()
        # In JSON, two rows may spell one field differently.
        self._spellings = {
            name: (matches if self.has_header else _spellings)(name, self.columns)
            for name in wanted.names
        }

    def _survey(self) -> None:
        """Reads the whole file, but names a missing column as soon as that is certain."""
        required, seen, first_problem = self._wanted.required, dict.fromkeys(self.columns), None
        if self.columns and not self._unreached:
            self._check_columns(required)
        for cells, problem, is_revised in self._records():
            self.total += 1
            first_problem = first_problem or problem
            seen.update(dict.fromkeys(cells))
            if self._unreached:
                self._unreached -= nested_values(cells, self._unreached).keys()
            if is_revised and not self.first_revised_row:
                self.first_revised_row = self.total
            if self.total == _FIELDS_WITHIN:
                self.columns = list(seen)
                self._check_rows(
                    [n for n in required if n not in self._wanted.spare], first_problem
                )
        self.columns = list(seen)
        self._check_rows(required, first_problem)
        if not self.total:
            raise Unreadable("It has a header and no rows.")

    def _check_rows(self, required: Sequence[str], first_problem: str | None) -> None:
        if not self.columns:
            raise Unreadable(
                f"{first_problem} If it is in another format, name that with --format."
                if first_problem
                else "It has no rows."
            )
        self._check_columns(required)

    def _check_columns(self, required: Sequence[str]) -> None:
        for name in self._wanted.names:
            found = matches(name, self._source.header or self.columns)
            if len(found) > 1 and self.has_header and (name != ID or ID in required):
                raise Unreadable(
                    f"{len(found)} columns could be `{name}`: {_listed(found)}. Rename all but one."
                )
            if name in required and not self.has(name):
                raise Unreadable(f"It has no column `{name}`.{self.advice(name)}")
        if self._check:
            self._check(self)

    def advice(self, missing: str) -> str:
        """To end a message about a missing column."""
        names = [name for name in self._source.header or self.columns if name.strip()]
        near = suggestion(missing, names)
        said = f"{near} Its columns are {_listed(names)}."
        if self._source.is_grid and not (near or self.file.columns):
            said += (
                " If that is a row of data, the header is missing: add one, or name the columns in "
                "order with --columns, as in --columns id,text,label."
            )
        return said + self._source.advice

    @property
    def size(self) -> int:
        """How many of the `total` rows are in use."""
        return min(self.file.limit or self.total, self.total)

    @property
    def is_sample(self) -> bool:
        return self.size < self.total

    def has(self, column: str) -> bool:
        return bool(matches(column, self.columns)) or self._is_nested(column)

    def class_names(self, column: str) -> list[str]:
        """If the file stores the column as indices into these. The cells hold the names."""
        classes = self._source.class_names
        return next((classes[name] for name in matches(column, classes)), [])

    def _is_nested(self, name: str) -> bool:
        return "." in name and name in self._wanted.names and name not in self._unreached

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
        dotted = list(filter(self._is_nested, self._wanted.names))
        with _naming(self.file), self.watch:
            for number, (cells, problem, _) in enumerate(self._records(), 1):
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
                yield Row(number, cells, values, problem, self._source.is_grid, self._folder)
                if not (due := next(numbers, 0)):
                    return

    def _records(self) -> Iterator[Record]:
        for record in without_survey_headers(self._source.records()):
            cells, problem, _ = record
            # Formulas are often filled down past the data, in a column that nothing needs.
            is_spare = self._source.is_grid and not problem and all(map(is_blank, cells.values()))
            if is_spare and self._keeps_valueless:
                is_spare = not lacking_value(nested_values(cells, self._needed), self._needed)
            if is_spare:
                continue
            if not problem and (fault := self._too_short(cells) or self._all_empty(cells)):
                record = Record(cells, fault, is_revised=True)
            yield record

    def _too_short(self, cells: dict[str, Any]) -> str | None:
        """Nothing tells which cell is missing, so those after it may be in the wrong columns."""
        if not self._source.is_grid or len(cells) == len(self.columns):
            return None
        if all(matches(name, self._wanted.spare) for name in self.columns if name not in cells):
            return None
        return (
            f"The row has {len(cells)} cells and the header has {len(self.columns)}. Give it every "
            "cell, with nothing between two delimiters for an empty one."
        )

    def _all_empty(self, cells: dict[str, Any]) -> str | None:
        required = self._wanted.required
        if not required or not _is_empty(cells.get(required[0], "")):  # As for nearly every row.
            return None
        values = nested_values(cells, required)
        texts = [value for value in values.values() if value is not None]
        if not texts or not all(map(_is_empty, texts)) or lacking_value(values, required):
            return None
        return f"The row has nothing to score in {', '.join(f'`{name}`' for name in required)}."


@contextmanager
def open_table(
    file: InputFile,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    spare: Sequence[str] = (),
    check: Callable[[Table], None] | None = None,
) -> Iterator[Table]:
    """The arguments are those of `Wanted` and `Table`."""
    with ExitStack() as stack:
        with _naming(file):
            path = Path(file.path)
            if file.path == "-" or not path.is_file():
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
                _write_copy(file.path, path)
            table = Table(file, path, Wanted(required, optional, spare), check)
        yield table


def _write_copy(source: str, copy: Path) -> None:
    """A pipe can be read only once, and checking and resuming need more than one pass."""
    if source != "-" and Path(source).is_dir():
        list_folder(Path(source), copy)
        return
    with (
        nullcontext(sys.stdin.buffer) if source == "-" else Path(source).open("rb") as pipe,
        copy.open("wb") as file,
    ):
        shutil.copyfileobj(pipe, file)


@contextmanager
def _naming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise ScorerError(f"Cannot use {file.name}: {error.message}") from None
    except UnicodeError as error:
        raise ScorerError(f"Cannot read {file.name}: {error}. See --encoding.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ScorerError(f"Cannot read {file.name}: {cause}.") from None


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip().strip(_INVISIBLE).strip())


def _spellings(name: str, columns: list[str]) -> list[str]:
    return [name] * (name in columns) + matches(name, (c for c in columns if c != name))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:20])) + (", ..." if len(names) > 20 else "")
