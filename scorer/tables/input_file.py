"""Which file to read, and what the user has said about it."""

from dataclasses import dataclass

FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "xlsx")


@dataclass(frozen=True)
class InputFile:
    """What is None is told from the file."""

    path: str  # "-" is standard input.
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    format: str | None = None
    columns: tuple[str, ...] | None = None  # The names, for a file that has no header.
    limit: int | None = None  # Use a sample of this many rows.
    seed: int = 0

    @property
    def name(self) -> str:
        return "standard input" if self.path == "-" else self.path
