"""Real source code and READMEs, which every installation has: Python's own, and our libraries'."""

import importlib.util
from importlib import metadata
from pathlib import Path

_MODULES = (
    "smtplib ftplib shutil getpass cmd pdb subprocess netrc webbrowser logging.handlers "
    "http.cookiejar email.message unittest.mock zipfile gettext ssl tempfile venv"
)
_LIBRARIES = "httpx rich click litestar uvicorn jsonschema psutil msgspec scikit-learn ijson"


def source_files() -> list[str]:
    specs = map(importlib.util.find_spec, _MODULES.split())
    paths = [Path(spec.origin) for spec in specs if spec and spec.origin]
    return [path.read_text("utf-8") for path in paths if path.suffix == ".py" and path.is_file()]


def readmes() -> list[str]:
    texts = (metadata.metadata(name).json.get("description") for name in _LIBRARIES.split())
    return [text for text in texts if isinstance(text, str)]
