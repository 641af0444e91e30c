"""What an output was made from, kept beside it so that only the same job resumes it."""

import hashlib
import json
import os
from pathlib import Path

import msgspec

from scorer.errors import ScorerError
from scorer.tables.table import Table
from scorer.tasks.task import Task

STATE_VERSION = 1
_NOT_SCORED = ("version", "label", "labels_are", "threshold")  # These change no output line.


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


def state_of(table: Table, task: Task | None) -> State:
    """The rest is filled in once the model has loaded."""
    task_digest = None
    if task:
        # Sorted pairs, not sorted keys all the way down: the order of the labels matters.
        fields = sorted((k, v) for k, v in task.as_data().items() if k not in _NOT_SCORED)
        task_digest = hashlib.sha256(json.dumps(fields).encode()).hexdigest()
    file, input_digest = table.file, table.watch.digest()
    if file.delimiter or file.format:  # The same bytes may then be other rows.
        reading = json.dumps([input_digest, file.delimiter, file.format])
        input_digest = hashlib.sha256(reading.encode()).hexdigest()
    if file.columns:
        input_digest = hashlib.sha256(json.dumps([input_digest, file.columns]).encode()).hexdigest()
    sample = Sample(table.size, file.seed) if table.is_sample else None
    return State(
        STATE_VERSION, input_digest, file.sheet, file.encoding, task_digest, "", sample=sample
    )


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
    """Called while the output is empty, so a torn state loses nothing."""
    with state_path(output).open("wb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(state)) + b"\n")
        file.flush()
        os.fsync(file.fileno())
