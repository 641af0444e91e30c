"""Where a model's probe is found: in the user's cache, or else among those that scorer ships."""

import functools
import os
from pathlib import Path
from urllib.parse import quote

from scorer.errors import ScorerError
from scorer.tasks.files import load_task
from scorer.tasks.guard_probe import ProbeFit

SHIPPED = Path(__file__).parent / "fitted"
_LONGEST_NAME = 200  # A model's name may be a long path. The file itself names it in full.


def cache_path(model: str) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SCORER_CACHE_DIR") or home / "scorer") / "guard" / _file_name(model)


def stored_probe(model: str) -> ProbeFit | None:
    """Looks each time, so that a running service takes up a new fit."""
    for path in (cache_path(model), SHIPPED / _file_name(model)):
        try:
            found = path.stat()
        except OSError:
            continue
        return _load(path, (found.st_ino, found.st_mtime_ns, found.st_size))
    return None


def _file_name(model: str) -> str:
    return quote(model.replace("/", "--"))[-_LONGEST_NAME:] + ".toml"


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
