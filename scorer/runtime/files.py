"""Writes a file whole or not at all, so that a crash or a full disk cannot ruin the old one."""

import os
from contextlib import suppress
from pathlib import Path

from scorer.errors import ScorerError


def write_whole(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise ScorerError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
