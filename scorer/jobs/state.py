"""What an output was made from, kept beside it so that only the same job resumes it."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from scorer.errors import InvalidRequest, ScorerError
from scorer.jobs.items import row_image_url
from scorer.protocol.api import ServedModel
from scorer.runtime.files import write_whole
from scorer.tables.table import Table
from scorer.tasks.task import Task

STATE_VERSION = 2
_IMAGE_DIGEST_BYTES = 8


class Sample(msgspec.Struct, frozen=True):
    limit: int
    seed: int


class State(msgspec.Struct, frozen=True):
    version: int
    input_sha256: str
    sheet: str | None
    encoding: str | None
    task_sha256: str | None
    model: str
    precision: str | None = None  # None if the service did not say, or scorer did not yet ask.
    rows: int | None = None  # The input's. None if scorer did not yet count `Valueless` rows.
    sample: Sample | None = None
    # Version 2 added the rest.
    fingerprint: str | None = None
    threshold: float | None = None
    guard: str | None = None  # As in a score, once a guard has given one.
    fallback_separator: Literal["", " "] | None = None
    unchecked_from: int | None = None  # The rows from this one on may have other answers by now.
    workbook_sha256: str | None = None  # Of the .xlsx that the job may replace.
    images: bytes = b""  # A short digest of each row's images, in the job's order.

    @property
    def served(self) -> ServedModel:
        return ServedModel(self.model, self.precision, self.fingerprint)

    def images_at(self, index: int) -> bytes:
        return self.images[index * _IMAGE_DIGEST_BYTES : (index + 1) * _IMAGE_DIGEST_BYTES]


def state_of(table: Table, task: Task | None) -> State:
    """The rest is filled in once the model has loaded."""
    file, input_digest = table.file, table.watch.digest()
    if file.delimiter or file.format:  # The same bytes may then be other rows.
        input_digest = _digest(input_digest, file.delimiter, file.format)
    if file.columns:
        input_digest = _digest(input_digest, file.columns)
    return State(
        STATE_VERSION,
        input_digest,
        file.sheet,
        file.encoding,
        task.digest() if task else None,
        model="",
        sample=Sample(table.size, file.seed) if table.is_sample else None,
        threshold=task.threshold if task else None,
    )


def image_digests(table: Table, columns: list[str]) -> bytes:
    """Row by row, so that an image that failed may be mended while the others must stay."""
    digests = bytearray()
    for row in table.rows():
        digest = hashlib.sha256()
        with suppress(InvalidRequest):  # The row gets this error when its turn comes.
            for column in columns:
                digest.update(row_image_url(row, column).encode(errors="replace"))
        digests += digest.digest()[:_IMAGE_DIGEST_BYTES]
    return bytes(digests)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def state_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.job")


def read_state(output: Path) -> State | None:
    try:
        data = json.loads(state_path(output).read_bytes())
        if data["version"] > STATE_VERSION:
            raise ScorerError(f"{output} was written by a later scorer. Upgrade to resume it.")
        return msgspec.convert(data, State)
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None


def write_state(output: Path, state: State) -> None:
    write_whole(state_path(output), msgspec.json.format(msgspec.json.encode(state)) + b"\n")
