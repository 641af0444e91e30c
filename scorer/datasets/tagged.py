"""A labelled file for a task with `outputs`: each output's own view of its rows."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from scorer.datasets.gold import label_key
from scorer.datasets.labelled import Labelled, UnknownLabel, open_labelled
from scorer.datasets.tag_cells import flag_in, tags_in
from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.jobs.items import open_rows
from scorer.protocol.api import LabelsAre
from scorer.tables.input_file import InputFile
from scorer.tables.records import lacking_value
from scorer.tables.table import Row, Table
from scorer.tasks.task import Task

WHOLE = ""  # The name of the one part of a task without `outputs`.


class Tagged:
    """As `Labelled`, for an output that has tags. They are in its gold `columns`, or else each has
    a column of its own."""

    def __init__(self, table: Table, task: Task, name: str) -> None:
        self.table, self.task = table, task.for_output(name)
        self.labels: list[str] = []
        self.columns = task.outputs[name].gold_columns(name)
        self.has_flags = not all(map(table.has, self.columns))
        self.add_tags(task.outputs[name].labels())
        if self.has_flags:
            if lacking := next((tag for tag in self.labels if not table.has(tag)), None):
                column = next(column for column in self.columns if not table.has(column))
                raise ScorerError(
                    f"{table.file.name} has no column `{column}` with each row's tags, and no "
                    f"column `{lacking}` for that tag alone. Its columns are "
                    f"{', '.join(map(quoted, table.columns[:20]))}."
                )
            self.columns = self.labels

    def add_tags(self, tags: list[str]) -> None:
        """Rows may then have these too."""
        self.labels = list(dict.fromkeys([*self.labels, *tags]))
        self._by_key = {label_key(tag): tag for tag in reversed(self.labels)}
        self._exact = set(self.labels)

    def gold(self, row: Row) -> list[str]:
        """In the task's order. Raises `ScorerError` for a cell that it cannot read."""
        if problem := lacking_value(row.values, self.columns):
            raise InvalidRequest(problem)
        if self.has_flags:
            return [tag for tag in self.columns if self._is_set(row, tag)]
        typed = [t for c in self.columns for t in tags_in(row.values.get(c), c, self._by_key)]
        found = {t: t if t in self._exact else self._by_key.get(label_key(t)) for t in typed}
        if unknown := [text for text, tag in found.items() if tag is None]:
            raise UnknownLabel(f"The tag {quoted(unknown[0])} is not among the task's.", unknown)
        tags = set(found.values())
        return [tag for tag in self.labels if tag in tags]

    def _is_set(self, row: Row, tag: str) -> bool:
        if (flag := flag_in(row.values.get(tag), tag)) is None:
            raise InvalidRequest(
                f"`{tag}` holds {quoted(str(row.values[tag]))}. A tag's own column needs 1, yes "
                "or x, or else 0, no or nothing."
            )
        return flag


Parts = dict[str, Labelled | Tagged]


def parts_of(table: Table, task: Task) -> Parts:
    if not task.outputs:
        return {WHOLE: Labelled(table, task)}
    return {
        name: Tagged(table, task, name) if output.tags else Labelled(table, task.for_output(name))
        for name, output in task.outputs.items()
    }


@contextmanager
def open_parts(
    file: InputFile, task: Task, label: str | None = None, labels_are: LabelsAre | None = None
) -> Iterator[tuple[Table, Task, Parts]]:
    """The task that it gives has `label` and `labels_are` in place of its own."""
    if not task.outputs:
        with open_labelled(file, task, label, labels_are) as labelled:
            yield labelled.table, labelled.task, {WHOLE: labelled}
        return
    if (label or labels_are) and len(task.outputs) > 1:
        raise ScorerError(
            "The task has several outputs, so set `label` or `labels_are` in each one's own table."
        )
    outputs = {
        name: replace(
            output, label=label or output.label, labels_are=labels_are or output.labels_are
        )
        for name, output in task.outputs.items()
    }
    with open_rows(file, task := replace(task, outputs=outputs)) as table:
        yield table, task, parts_of(table, task)
