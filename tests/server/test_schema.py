"""Requests generated from the OpenAPI document get no 5xx, and only replies that it describes."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)


@pytest.mark.sweep
def test_schemathesis_finds_nothing(qwen3, tmp_path):
    document = Path(__file__).parents[2] / "openapi" / "openapi.json"
    options = [
        f"--url={qwen3.url}",
        f"--checks={CHECKS}",
        "--seed=1",
        "--max-examples=20",
        "--phases=fuzzing",
        "--request-timeout=120",
    ]
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        document,
        *options,
        "--suppress-health-check=all",
    ]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout[-6000:]
    assert qwen3.http.get("/health").status_code == 200
