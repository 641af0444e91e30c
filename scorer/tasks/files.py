"""Task files: TOML, plain data only."""

import tomllib
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

import tomli_w
from msgspec.structs import replace

from scorer.errors import ScorerError
from scorer.runtime.files import write_whole
from scorer.tasks.parsing import parse_task, without_fits
from scorer.tasks.rerank import RECIPES
from scorer.tasks.task import FORMAT_VERSION, GUARD, INJECTION, Task
from scorer.text.charset import decode

BUILT_IN = (GUARD, *RECIPES)


def load_task(source: str, *, unfitted: bool = False) -> Task:
    """`source` is a path, or the name of a built-in task."""
    file = (
        resources.files("scorer.tasks") / "builtin" / f"{source}.toml"
        if source in BUILT_IN
        else Path(source)
    )
    try:
        data = tomllib.loads(decode(file.read_bytes(), errors="strict"))
        return parse_task(without_fits(data) if unfitted else data)
    except OSError as error:
        problem = f"{error.strerror}. Give a TOML file or a built-in task: {', '.join(BUILT_IN)}."
    except UnicodeError:
        problem = "It is not UTF-8 text. Save it as UTF-8."
    except tomllib.TOMLDecodeError as error:
        problem = f"It is not valid TOML: {error}."
    except ScorerError as error:
        problem = error.message
    raise ScorerError(f"Cannot use the task {source}: {problem}", param="task")


def save_task(task: Task, path: Path) -> None:
    write_whole(path, tomli_w.dumps(replace(task, version=FORMAT_VERSION).as_data()).encode())


def load_library(flags: Iterable[str]) -> dict[str, Task]:
    """`flags` are NAME=FILE. One may replace a built-in task."""
    given: dict[str, Task] = {}
    for flag in flags:
        name, _, path = flag.partition("=")
        if not name or not path or name in given:
            raise ScorerError(f"--task {flag} must be NAME=FILE, with each name used once.")
        given[name] = load_task(path)
    tasks = {GUARD: load_task(GUARD)} | given
    guard = tasks[GUARD]
    if guard.columns() != ["text"] or INJECTION not in (guard.fixed_labels() or ()):
        raise ScorerError(
            "The task `guard` must read the one column `text`, and have a label `injection`."
        )
    if guard.flagged_label() != INJECTION:
        raise ScorerError("The task `guard` must have `injection` as its `window.highest`.")
    return tasks
