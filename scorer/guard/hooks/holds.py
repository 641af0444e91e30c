"""Notes that one hook of Claude Code leaves for the last, which can still stop the model's turn."""

import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from scorer.guard.folder import cache_folder


class Hold(msgspec.Struct):
    """Says that the model must not get a tool's result. With a `witness`, which is a piece of the
    original, only if the result still has that in it."""

    message: str
    witness: str = ""


def place_hold(call_id: str, hold: Hold | None) -> None:
    """None lifts it. A folder that cannot be written is reported by `take_holds`."""
    with suppress(OSError):
        if hold:
            _path(call_id).write_bytes(msgspec.json.encode(hold))
        else:
            _path(call_id).unlink()


def take_holds(call_ids: list[str]) -> dict[str, Hold]:
    """Raises unless a hold could have been placed."""
    with tempfile.TemporaryFile(dir=_folder(), buffering=0) as trial:
        trial.write(b"?")
    holds = {}
    for call_id in call_ids:
        if (path := _path(call_id)).exists():
            holds[call_id] = msgspec.json.decode(path.read_bytes(), type=Hold)
            path.unlink()
    return holds


def _folder() -> Path:
    folder = cache_folder() / "holds"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _path(call_id: str) -> Path:
    return _folder() / hashlib.sha256(call_id.encode()).hexdigest()
