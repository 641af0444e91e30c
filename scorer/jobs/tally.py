"""Counts rows, their errors and their warnings."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from scorer.errors import ScorerError, counted
from scorer.protocol.api import Notice


@dataclass
class Tally:
    rows: int = 0
    errors: int = 0
    first_error: str | None = None
    warnings: Counter[str] = field(default_factory=Counter)  # Rows, by code.
    _messages: dict[str, str] = field(default_factory=dict)  # The first for each code.

    def add(self, row: int, error: str | None, warnings: Iterable[Notice] = ()) -> None:
        self.rows += 1
        if error is not None:
            self.errors += 1
            self.first_error = self.first_error or f"Row {row}: {error}"
        for code, message in {notice.code: notice.message for notice in warnings}.items():
            self.warnings[code] += 1
            self._messages[code] = self._messages.get(code) or message

    def warning_lines(self) -> list[str]:
        return [
            f"The warning {code} is on {counted(rows, 'row')}."
            + (f" For example: {message}" if (message := self._messages[code]) else "")
            for code, rows in self.warnings.items()
        ]

    def raise_for_errors(self) -> None:
        if self.errors:
            raise ScorerError(f"{self.errors:,} of {self.rows:,} rows failed. {self.first_error}")
