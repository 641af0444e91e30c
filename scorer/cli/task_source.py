"""Finds the task that `--task` means: a built-in one, a file, or one that the service has."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from scorer.cli.target import reach
from scorer.errors import ScorerError
from scorer.transport import Call, Transport

if TYPE_CHECKING:
    from scorer.tasks.task import Task

TASK_HELP = "A task file, a built-in task, or the name of one that the service has."


def _by_name(data: Any) -> dict[str, Any]:
    return {entry["name"]: entry["task"] for entry in data["data"]}


def named_task(source: str, url: str | None, model: str | None, api_key: str | None) -> "Task":
    # Not at the top, since they bring NumPy, which `--help` should not wait for.
    from scorer.tasks.files import BUILT_IN, load_task
    from scorer.tasks.parsing import parse_task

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
            served = transport.send(Call("/v1/tasks", None, _by_name))
        if source in served:
            return parse_task(served[source])
        problem = f"the service has only these tasks: {', '.join(served)}."
    except ScorerError as error:
        problem = f"the service did not give it. {error.message}"
    raise ScorerError(f"Cannot use the task {source}: There is no such file, and {problem}")
