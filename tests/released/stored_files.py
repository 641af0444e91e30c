"""Where the release's files are, how they were made, and how a later result is compared."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from scorer.cli import main

STORED = Path(__file__).parent / "stored"

# Each job's output file, and its command as run in stored/jobs.
JOBS = {
    "batch-guard.jsonl": "batch texts.jsonl --task guard",
    "batch-requests.jsonl": "batch requests.jsonl",
    "batch-sentiment.csv": "batch reviews.csv --task sentiment.toml",
    "eval-guard.csv": "eval texts.jsonl --task guard --json",
    "eval-sentiment.jsonl": "eval reviews.csv --task sentiment.toml --json",
}

# These depend on the moment, or are prose.
_UNSTABLE = ("computed_tokens", "cached_tokens", "message")


def scorer(*args, **options):
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False, **options)


def assert_as_released(now, released, where=""):
    """Every released key has its value, numbers to 1e-3. Keys and warnings may be added."""
    if where.endswith(".warnings"):
        assert _codes(now) >= _codes(released), where
    elif isinstance(released, dict):
        for key, value in released.items():
            assert key in now, f"{where}.{key} is gone"
            is_reply_id = key == "id" and released.get("object") == "score"
            if key not in _UNSTABLE and not is_reply_id:
                assert_as_released(now[key], value, f"{where}.{key}")
    elif isinstance(released, list):
        assert len(now) == len(released), where
        for index, value in enumerate(released):
            assert_as_released(now[index], value, f"{where}[{index}]")
    elif isinstance(released, float):
        assert now == pytest.approx(released, abs=1e-3), where
    else:
        assert now == released, where


def _codes(warnings):
    """A CSV cell holds only the codes."""
    return set(warnings.split() if isinstance(warnings, str) else (w["code"] for w in warnings))
