"""Finds the task that `--task` means: a built-in one, a file, or one that the service has."""

from pathlib import Path
from typing import TYPE_CHECKING

from scorer.cli.target import reach
from scorer.errors import ScorerError
from scorer.transport import Transport

if TYPE_CHECKING:
    from scorer.tasks.task import Task

TASK_HELP = "A task file, a built-in task, or the name of one that the service has."


def named_task(source: str, url: str | None, model: str | None, api_key: str | None) -> "Task":
    # Not at the top, since they bring NumPy, which `--help` should not wait for.
    from scorer.jobs.work import SERVED_TASKS
    from scorer.tasks.files import BUILT_IN, load_task
    from scorer.tasks.outline import served_task

    path = Path(source)
    is_file = (
        path.suffix.lower() == ".toml"
        or path.name != source
        or (path.exists() and not path.is_dir())
    )
    if model or is_file or source in BUILT_IN:
        return load_task(source)
    with reach(url, None, api_key) as address:
        transport = Transport(address.url, address.api_key)
    try:
        with transport.http:
            served = transport.send(SERVED_TASKS)
        if source in served:
            return served_task(served[source])
        problem = f"the service has only these tasks: {', '.join(served)}."
    except ScorerError as error:
        problem = f"the service did not give it. {error.message}"
    raise ScorerError(f"Cannot use the task {source}: There is no such file, and {problem}")


def whole_task(source: str, url: str | None, model: str | None, api_key: str | None) -> "Task":
    """For a command that writes a new task from this one."""
    from scorer.tasks.outline import ServedTask

    if isinstance(task := named_task(source, url, model, api_key), ServedTask):
        raise ScorerError(
            f"The service does not give out the prompt of {source}, which a fitted task must "
            "hold. Give the task's file as --task."
        )
    return task
