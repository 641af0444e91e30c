"""Opens a job's output in the format that its name asks for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from scorer.errors import ScorerError
from scorer.jobs import workbook
from scorer.jobs.output import Output
from scorer.jobs.output_file import open_output_file
from scorer.jobs.writers import WORKBOOK, layouts_for, writers_for
from scorer.runtime.files import write_whole
from scorer.tables.table import Table
from scorer.tasks.task import Task


@contextmanager
def open_output(
    name: str, table: Table, task: Task | None, *, overwrite: bool, with_replies: bool = False
) -> Iterator[Output]:
    """`name` "-" is standard output. `with_replies` keeps whole scores in a CSV."""
    path = Path(name)
    writers, is_workbook = (
        writers_for(path, table, task, with_replies),
        path.suffix.lower() == WORKBOOK,
    )
    if path.is_file() and Path(table.file.path).is_file() and path.samefile(table.file.path):
        raise ScorerError(f"{path} is the input. Choose another --output.")
    with open_output_file(str(workbook.progress_path(path)) if is_workbook else name) as file:
        output = Output(path, file, writers, table, task)
        if not overwrite:
            output.resume()
        if is_workbook:
            with _made_into_workbook(output, path, table, overwrite):
                yield output
        else:
            yield output


@contextmanager
def _made_into_workbook(
    output: Output, path: Path, table: Table, overwrite: bool
) -> Iterator[None]:
    layout = layouts_for(table.columns, output.task, with_replies=False)[0]
    workbook.check_size(layout, table.size)
    if overwrite:
        output.state = replace(output.state, workbook_sha256=workbook.digest_of(path))

    def check_unedited() -> None:
        if path.exists() and workbook.digest_of(path) != output.state.workbook_sha256:
            raise ScorerError(
                f"{path} exists, and is not as this job left it. Move it away, or choose another "
                "--output, or pass --overwrite."
            )

    check_unedited()
    yield
    check_unedited()
    scored = zip(table.rows(), output.earlier_outcomes(), strict=True)
    write_whole(path, workbook.workbook_of(layout, scored))
    output.update_state(workbook_sha256=workbook.digest_of(path))
