"""Engines are slow to start and take memory. So tests share them and run grouped by engine, and
an engine lives from its first test to its last.

`make test` has one engine at a time, and only those in `QUICK`. Other tests go to `make sweep`.
"""

import ctypes
import gc
import os
import platform
from contextlib import suppress
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, resolve_revision
from huggingface_hub.errors import RevisionResolutionError
from hypothesis import settings

from tests.support import tiny_models
from tests.support.reference import reference_for
from tests.support.server import GPT2, SMOL, ForkedServer

os.environ.update(
    VLLM_NO_USAGE_STATS="1", RAY_USAGE_STATS_ENABLED="0", HF_HUB_DISABLE_TELEMETRY="1"
)
if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core, with all that it starts.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] = "32"  # Less memory, for a little more time.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=200
)
settings.load_profile("seeded")

SMALL_CACHE = "--kv-cache-memory-bytes=200000000"
ONE_CONTEXT = "--kv-cache-memory-bytes=400000000"
FITTED_GUARD = f"--task=guard={Path(__file__).parent}/tasks/stored/fitted-task-v1.toml"
# In the order that they run. Engines that some test uses together are neighbours.
ENGINES = {
    "portable": lambda folder: ForkedServer(
        SMOL, ONE_CONTEXT, "--no-tree-pass", FITTED_GUARD, api_key="test-key"
    ),
    "tree": lambda folder: ForkedServer(
        SMOL,
        "--max-model-len=2048",
        "--kv-cache-memory-bytes=100000000",
        "--tree-cache-tokens=3072",
        "--pass-tokens=256",
    ),
    "qwen3": lambda folder: ForkedServer(
        tiny_models.tiny_qwen3(folder), SMALL_CACHE, "--pass-tokens=64"
    ),
    "gpt2": lambda folder: ForkedServer(
        GPT2,
        SMALL_CACHE,
        "--strict-model",
        "--tree-cache-tokens=2400",
        "--cors-origin=https://app.example",
    ),
    "tiny_portable": lambda folder: ForkedServer(
        tiny_models.tiny_qwen3(folder), SMALL_CACHE, "--no-tree-pass"
    ),
    "qwen3_vl": lambda folder: ForkedServer(
        tiny_models.tiny_seeing_qwen(folder), SMALL_CACHE, "--pass-tokens=32"
    ),
    "hybrid": lambda folder: ForkedServer(tiny_models.tiny_hybrid(folder), SMALL_CACHE),
    "sliding": lambda folder: ForkedServer(tiny_models.tiny_sliding_window(folder), SMALL_CACHE),
}
QUICK = (["tree"], ["qwen3"], ["tiny_portable"], [])
# These run last, when the largest engine has given its memory back.
IMPORT_TORCH = (
    "tests/cli/test_cli",
    "tests/engine/test_gpu_defaults",
    "tests/guard/test_fit_guard",
    "tests/server/test_reloading",
    "tests/text",
)
SMOL_FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "merges.txt",
    "vocab.json",
)
RUNNING = pytest.StashKey[dict]()


def engines_of(item):
    """A test names an engine as a fixture, or as a parameter that it passes to `engines`."""
    named = set(item.fixturenames)
    if "engines" in named and hasattr(item, "callspec"):
        named.update(value for value in item.callspec.params.values() if type(value) is str)
    return [name for name in ENGINES if name in named]


def pytest_ignore_collect(collection_path, config):
    """`make test` does not pay for the imports of a module that is all for the sweep."""
    if collection_path.suffix == ".py" and config.option.markexpr == "not sweep":
        return "\npytestmark = pytest.mark.sweep" in collection_path.read_text() or None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two workers share the tests out by group. Those on the shared engines are one group, and
    the rest go by module, so that no fixture is set up twice."""

    def place(item):
        places = [list(ENGINES).index(name) for name in engines_of(item)]
        is_quick = not item.nodeid.startswith(("tests/engine", "tests/upstream", "tests/jobs"))
        is_late = item.nodeid.startswith(IMPORT_TORCH)
        return (places[-1], places[0]) if places else (len(ENGINES), is_late, is_quick)

    items.sort(key=place)
    for item in items:
        if engines_of(item) not in QUICK:
            item.add_marker(pytest.mark.sweep)
        if not item.get_closest_marker("xdist_group"):
            group = "engines" if engines_of(item) else item.module.__name__
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_runtest_setup(item):
    if running := item.config.stash.get(RUNNING, None):
        to_come = item.session.items[item.session.items.index(item) :]
        for name in set(running).difference(*map(engines_of, to_come)):
            running.pop(name).stop()
            reference_for.cache_clear()
            gc.collect()


def pytest_runtest_logfinish():
    """Or a worker would hold on to the memory of its largest test."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@pytest.fixture(scope="session", autouse=True)
def download_the_test_model():
    """File by file: vLLM lists a commit's files first, which not every mirror of the Hub can do."""
    # Without a network, only the tests that need the model fail.
    with suppress(OSError, RevisionResolutionError):
        commit = resolve_revision(SMOL)
        for name in SMOL_FILES:
            hf_hub_download(SMOL, name, revision=commit)


@pytest.fixture(scope="session")
def engines(request, tmp_path_factory):
    """One that does not start fails its own tests, each with its log, and no others."""
    running = request.config.stash[RUNNING] = {}

    def get(name):
        if name not in running:
            running[name] = ENGINES[name](tmp_path_factory.mktemp(name))
        return running[name]

    yield get
    for server in running.values():
        server.stop()


def _engine_fixture(name):
    @pytest.fixture(name=name)
    def fixture(engines):
        return engines(name)

    return fixture


globals().update({name: _engine_fixture(name) for name in ENGINES})


@pytest.fixture(params=["tree", "portable"])
def smol(request, engines):
    """SmolLM2-135M-Instruct, once on each path."""
    return engines(request.param)


@pytest.fixture
def reference():
    return reference_for(SMOL)
