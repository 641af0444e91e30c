"""Engines are slow to start, so tests share them."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import tiny_models
from tests.support.reference import reference_for
from tests.support.server import GPT2, SMOL, Server

os.environ.update(
    VLLM_NO_USAGE_STATS="1", RAY_USAGE_STATS_ENABLED="0", HF_HUB_DISABLE_TELEMETRY="1"
)
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=200
)
settings.load_profile("seeded")

SMALL_CACHE = "--kv-cache-memory-bytes=200000000"
FITTED_GUARD = f"--task=guard={Path(__file__).parent}/tasks/stored/fitted-task-v1.toml"
ENGINES = {
    "tree": lambda folder: Server(SMOL),
    "portable": lambda folder: Server(SMOL, "--no-tree-pass", FITTED_GUARD, api_key="test-key"),
    "gpt2": lambda folder: Server(
        GPT2,
        SMALL_CACHE,
        "--strict-model",
        "--tree-cache-tokens=2400",
        "--cors-origin=https://app.example",
    ),
    "qwen3": lambda folder: Server(tiny_models.tiny_qwen3(folder), SMALL_CACHE, "--pass-tokens=64"),
    "hybrid": lambda folder: Server(tiny_models.tiny_hybrid(folder), SMALL_CACHE),
    "sliding": lambda folder: Server(tiny_models.tiny_sliding_window(folder), SMALL_CACHE),
}


@pytest.fixture(scope="session")
def engines(request, tmp_path_factory):
    """Starts all the engines that the chosen tests name, side by side, and others on demand."""
    running = {}

    def get(name):
        if name not in running:
            running[name] = ENGINES[name](tmp_path_factory.mktemp(name))
        return running[name]

    named = set()
    for item in request.session.items:
        named.update(item.fixturenames)
        if hasattr(item, "callspec"):
            named.update(value for value in item.callspec.params.values() if type(value) is str)
    try:
        for server in [get(name) for name in ENGINES if name in named]:
            assert server.url
        yield get
    finally:
        for server in running.values():
            server.process.terminate()
        for server in running.values():
            server.stop()


def _engine_fixture(name):
    @pytest.fixture(name=name, scope="session")
    def fixture(engines):
        return engines(name)

    return fixture


tree, portable, gpt2, qwen3, hybrid, sliding = map(_engine_fixture, ENGINES)


@pytest.fixture(params=["tree", "portable"])
def smol(request, engines):
    """SmolLM2-135M-Instruct, once on each path."""
    return engines(request.param)


@pytest.fixture(scope="session")
def reference():
    return reference_for(SMOL)
