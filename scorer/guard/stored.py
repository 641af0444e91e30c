"""Finds a model's guard: the user's own fit, one that scorer ships, or one that a service kept."""

import functools
import logging
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.model import Model
from scorer.protocol.api import Source
from scorer.settings import cache_folder
from scorer.tasks.files import load_task
from scorer.tasks.readouts import ProbeFit, carries_over
from scorer.tasks.task import Task

log = logging.getLogger(__name__)

SHIPPED = Path(__file__).parent / "fitted"
_LONGEST_NAME = 200  # A model's name may be a long path. The file itself names it in full.
_LOOKING = threading.Lock()  # Or each thread of a first batch would read a copy of its own.


def own_path(model: str) -> Path:
    """Where `scorer fit-guard` writes."""
    return cache_folder() / f"{quote(model.replace('/', '--'))[-_LONGEST_NAME:]}.toml"


def kept_path(model: Model, source: Source) -> Path | None:
    """Where a service keeps what it fits. Weights without a fingerprint may change unseen."""
    if not model.fingerprint:
        return None
    method = "probe" if model.engine.info.hidden else f"question-{source}"
    name = f"{model.fingerprint}-{model.engine.info.precision}-{method}"
    return cache_folder() / "automatic" / f"{quote(name, safe='')}.toml"


def stored_guard(model: Model, source: Source) -> Task | None:
    """Looks each time, so that a running service takes up a new fit."""
    with _LOOKING:
        if model.engine.info.hidden:
            for task in (_own(model), _shipped().get(model.fingerprint)):
                if task and _suits(task, model):
                    return task
        with suppress(ScorerError):  # A damaged one is fitted again.
            if (path := kept_path(model, source)) and (task := _read(path)):
                return task if _suits(task, model) else None
    return None


def check_probe_suits(fit: ProbeFit, model: Model) -> None:
    if not (hidden := model.engine.info.hidden):
        raise InvalidRequest(
            "This probe needs hidden states, which this engine does not read. Serve the model on "
            "the built-in engine's tree pass, or use the built-in task `guard`.",
            code="unfitted_guard",
        )
    known = fit.fingerprint and model.fingerprint
    same = fit.fingerprint == model.fingerprint if known else fit.model == model.name
    if not same or fit.width != hidden.width or max(fit.layers) > hidden.layers:
        raise InvalidRequest(
            f"The probe was fitted on {quoted(fit.model, 200)}, and this service's model has "
            "other weights or another shape. Run `scorer fit-guard` again.",
            param="task",
            code="fitted_on_another_model",
        )
    precision = model.engine.info.precision
    if not carries_over(fit.precision, precision):
        raise InvalidRequest(
            f"The probe was fitted in {quoted(fit.precision)}, and this service runs in "
            f"{quoted(precision)}. Run `scorer fit-guard` on it.",
            param="task",
            code="fitted_on_another_model",
        )


def _suits(task: Task, model: Model) -> bool:
    try:
        task.check_fitted_on(model.served)
        if fit := task.probe_fit():
            check_probe_suits(fit, model)
    except InvalidRequest as error:
        _warn_once(f"The guard passes over a stored fit. {error.message}")
        return False
    return True


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _own(model: Model) -> Task | None:
    """A damaged one is an error, since it may have been fitted to the user's own files."""
    try:
        return _read(own_path(model.name))
    except ScorerError as error:
        message = f"{error.message} Delete it, or run `scorer fit-guard` again."
        raise ScorerError(message, code="damaged_probe") from None


@functools.cache
def _shipped() -> dict[str | None, Task]:
    """By fingerprint: a name says nothing of a folder's weights, or of another revision's."""
    tasks = map(load_task, map(str, SHIPPED.glob("*.toml")))
    return {fit.fingerprint: task for task in tasks if (fit := task.probe_fit())}


def _read(path: Path) -> Task | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return _load(path, (found.st_ino, found.st_mtime_ns, found.st_size))


@functools.lru_cache(maxsize=4)
def _load(path: Path, _edition: tuple[int, ...]) -> Task:
    if not (task := load_task(str(path))).is_fitted():
        raise ScorerError(f"{path} holds no fitted guard.")
    return task
