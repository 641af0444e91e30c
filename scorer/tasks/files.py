"""Task files: TOML, plain data only."""

import io
import tomllib
from importlib import resources
from pathlib import Path

import tomli_w
from msgspec.structs import replace

from scorer.charset import detect_encoding
from scorer.errors import ScorerError
from scorer.tasks.parsing import parse_task
from scorer.tasks.task import Task

BUILT_IN = ("guard",)
_VERSION_1_FIELDS = frozenset(
    "version prompt messages candidates mode separator eos normalize temperature top_logprobs "
    "logprob_token_ids model chat_template_kwargs candidates_from label threshold question window "
    "fit".split()
)
_VERSION_1_FIT_FIELDS = frozenset("model temperature bias token_ids weights".split())
_VERSION_3_FIT_FIELDS = frozenset(("fingerprint", "fallback_separator"))


def load_task(source: str) -> Task:
    """`source` is a path, or the name of a built-in task."""
    file = (
        resources.files("scorer.tasks") / "builtin" / f"{source}.toml"
        if source in BUILT_IN
        else Path(source)
    )
    try:
        return parse_task(tomllib.loads(_text(file.read_bytes())))
    except OSError as error:
        problem = f"{error.strerror}. Give a TOML file or a built-in task: {', '.join(BUILT_IN)}."
    except UnicodeError:
        problem = "It is not UTF-8 text. Save it as UTF-8."
    except tomllib.TOMLDecodeError as error:
        problem = f"It is not valid TOML: {error}."
    except ScorerError as error:
        problem = error.message
    raise ScorerError(f"Cannot use the task {source}: {problem}", param="task")


def _text(content: bytes) -> str:
    encoding = detect_encoding(io.BytesIO(content))
    return content.decode(encoding).removeprefix("\ufeff")


def least_version(task: Task) -> int:
    """The earliest format that holds the task, so that older releases open all that they can."""
    data = task.as_data()
    fits = [data.get("fit", {}), data.get("probe", {}).get("fit", {})]
    if any(_VERSION_3_FIT_FIELDS.intersection(fit) for fit in fits):
        return 3
    is_old = set(data) <= _VERSION_1_FIELDS and set(data.get("fit", ())) <= _VERSION_1_FIT_FIELDS
    return 1 if is_old else 2


def save_task(task: Task, path: Path) -> None:
    write_task_text(tomli_w.dumps(replace(task, version=least_version(task)).as_data()), path)


def write_task_text(text: str, path: Path) -> None:
    """Whole or not at all, so that a full disk cannot ruin the file that it replaces."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.write_text(text, "utf-8")
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise ScorerError(f"Cannot write {path}: {error.strerror}.") from None
