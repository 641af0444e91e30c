"""Counts rows and their errors."""

from dataclasses import dataclass

from scorer.errors import ScorerError


@dataclass
class Tally:
    rows: int = 0
    errors: int = 0
    first_error: str | None = None

    def add(self, row: int, error: str | None) -> None:
        self.rows += 1
        if error is not None:
            self.errors += 1
            self.first_error = self.first_error or f"Row {row}: {error}"

    def raise_for_errors(self) -> None:
        if self.errors:
            raise ScorerError(f"{self.errors:,} of {self.rows:,} rows failed. {self.first_error}")
