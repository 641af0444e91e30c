"""Chooses the form of a job's output."""

from pathlib import Path

from scorer.errors import ScorerError
from scorer.jobs.csv_lines import Csv
from scorer.jobs.lines import JsonLines
from scorer.jobs.openai_batch import BatchLines, is_openai_batch
from scorer.scoring.ratings import scale_of
from scorer.tables.table import Table
from scorer.tasks.task import Task

Form = JsonLines | Csv
_OTHER_FORMATS = (".tsv", ".xlsx", ".xls", ".parquet", ".gz")


def output_forms(path: Path, table: Table, task: Task | None, with_replies: bool) -> list[Form]:
    """The form of a new output, then any others in which the job may have been begun."""
    if (suffix := path.suffix.lower()) in _OTHER_FORMATS:
        raise ScorerError(f"Cannot write {suffix} files. End --output in .jsonl or .csv.")
    if task is None and is_openai_batch(table):
        if suffix == ".csv":
            raise ScorerError("An OpenAI Batch file gets JSON Lines. End --output in .jsonl.")
        return [BatchLines()]
    if suffix != ".csv":
        return [JsonLines()]
    labels = task.fixed_labels() if task else None
    added = ["expected_value"] * bool(scale_of(labels or ()))
    if task and task.top_candidates:
        added = ["omitted_mass"]
    earlier = added + ["abstained"] * bool(task and task.abstain)
    if task:
        added += ["abstained"] * (task.abstains_below() is not None) + ["spans"] * task.is_guard()
    return [
        Csv(table.columns, labels, [*extras, *reply])
        for reply in ([["reply"], []] if with_replies else [[]])
        for extras in (added, earlier, [])  # Each release had fewer of these columns.
    ]
