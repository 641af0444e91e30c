"""Requests generated from the OpenAPI document get no 5xx, and only replies that it describes."""

import base64
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from scorer.guard.stored import own_path
from scorer.tasks.files import load_task, save_task
from scorer.tasks.readouts import Probe, ProbeFit, Readout

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)


@pytest.fixture
def with_a_probe(qwen3, monkeypatch):
    """Of zeros, so that the guard answers at once and does not fit one."""
    read = qwen3.post("/v1/guard/states", text="a")
    size = len(base64.b64decode(read["states"]))
    readout = Readout(bytes(size), [0], [0], run=8, level=1, scale=1, usual_tokens=9, drift=0)
    fit = ProbeFit(
        **{name: read[name] for name in ("model", "precision", "opening", "layers")},
        width=size // 2 // len(read["layers"]),
        tool_output=readout,
        user_prompt=readout,
    )
    monkeypatch.setenv("SCORER_CACHE_DIR", str(qwen3.cache))
    (path := own_path(fit.model)).parent.mkdir(parents=True, exist_ok=True)
    save_task(replace(load_task("guard"), probe=Probe(fit=fit)), path)
    yield
    path.unlink()


@pytest.mark.sweep
def test_schemathesis_finds_nothing(qwen3, with_a_probe, tmp_path):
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
