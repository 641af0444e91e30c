"""The guard's part of the user's cache."""

import os
from pathlib import Path


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SCORER_CACHE_DIR") or home / "scorer") / "guard"
