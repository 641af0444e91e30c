"""Chooses the writer for a job's output."""

from collections.abc import Sequence
from pathlib import Path

from scorer.errors import ScorerError
from scorer.jobs.columns import Layout, OutputColumns, ScoreColumns
from scorer.jobs.csv_writer import CsvWriter
from scorer.jobs.jsonl_writer import JsonlWriter
from scorer.jobs.openai_batch import BatchWriter, is_openai_batch
from scorer.scoring.probabilities import scale_of
from scorer.tables.table import Table
from scorer.tasks.task import Task

Writer = JsonlWriter | CsvWriter
WORKBOOK = ".xlsx"
_OTHER_FORMATS = (".tsv", ".ods", ".xls", ".parquet", ".gz")


def writers_for(path: Path, table: Table, task: Task | None, with_replies: bool) -> list[Writer]:
    """The writer for a new output, then any others with which the job may have been begun."""
    if (suffix := path.suffix.lower()) in _OTHER_FORMATS:
        raise ScorerError(f"Cannot write {suffix} files. End --output in .jsonl, .csv or .xlsx.")
    if task is None and is_openai_batch(table):
        if suffix in (".csv", WORKBOOK):
            raise ScorerError("An OpenAI Batch file gets JSON Lines. End --output in .jsonl.")
        return [BatchWriter()]
    if suffix != ".csv":
        return [JsonlWriter()]
    return list(map(CsvWriter, layouts_for(table.columns, task, with_replies)))


def layouts_for(columns: Sequence[str], task: Task | None, with_replies: bool) -> list[Layout]:
    """That of a new table, and then those of earlier releases, which had fewer columns."""
    if task and task.outputs:
        return [Layout(columns, OutputColumns(task.outputs, columns))]
    labels = task.fixed_labels() if task else None
    added = ["expected_value"] * bool(scale_of(labels or ()))
    if task and task.top_candidates:
        added = ["omitted_mass"]
    earlier = added + ["abstained"] * bool(task and task.abstain)
    if task:
        added += ["abstained", "abstain_reason"] * (task.abstains_below() is not None)
        added += ["spans"] * task.is_guard() + ["ranking"] * task.ranks()
    return [
        Layout(columns, ScoreColumns(labels, [*extras, *reply]))
        for reply in ([["reply"], []] if with_replies else [[]])
        for extras in (added, earlier, [])
    ]
