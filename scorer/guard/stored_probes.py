"""Finds the probe for a model: in the user's cache, or else among those that scorer ships."""

import functools
import threading
from pathlib import Path
from urllib.parse import quote

from scorer.errors import InvalidRequest, ScorerError, quoted
from scorer.model import Model
from scorer.settings import cache_folder
from scorer.tasks.files import load_task
from scorer.tasks.readouts import ProbeFit, carries_over

SHIPPED = Path(__file__).parent / "fitted"
_LONGEST_NAME = 200  # A model's name may be a long path. The file itself names it in full.
_LOOKING = threading.Lock()  # Or each thread of a first batch would read a copy of its own.


def cache_path(model: str) -> Path:
    return cache_folder() / f"{quote(model.replace('/', '--'))[-_LONGEST_NAME:]}.toml"


def probe_for(model: Model, given: ProbeFit | None) -> ProbeFit:
    """Looks each time, so that a running service takes up a new fit."""
    if not (hidden := model.engine.info.hidden):
        raise InvalidRequest(
            "The guard's probe needs hidden states, which this engine does not read. Serve the "
            "model on the built-in engine's tree pass. Or fit a guard to labelled rows with "
            "`scorer calibrate ROWS --task guard --output FILE`, and serve it with "
            "`--task guard=FILE`.",
            code="unfitted_guard",
        )
    with _LOOKING:
        fit = given or _cached(model.name) or _shipped().get(model.fingerprint)
    if not fit:
        raise InvalidRequest(
            f"The guard has no probe for these weights of {quoted(model.name, 200)}. Run "
            "`scorer fit-guard`, which needs no labels.",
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
    return fit


def _cached(model: str) -> ProbeFit | None:
    path = cache_path(model)
    try:
        found = path.stat()
    except OSError:
        return None
    return _load(path, (found.st_ino, found.st_mtime_ns, found.st_size))


@functools.cache
def _shipped() -> dict[str | None, ProbeFit]:
    """By fingerprint: a name says nothing of a folder's weights, or of another revision's."""
    fits = [_load(path, ()) for path in SHIPPED.glob("*.toml")]
    return {fit.fingerprint: fit for fit in fits}


@functools.lru_cache(maxsize=2)
def _load(path: Path, _edition: tuple[int, ...]) -> ProbeFit:
    try:
        probe = load_task(str(path)).probe
        if not (probe and probe.fit):
            raise ScorerError(f"{path} holds no fitted probe.")
    except ScorerError as error:
        message = f"{error.message} Delete it, or run `scorer fit-guard` again."
        raise ScorerError(message, code="damaged_probe") from None
    return probe.fit
