import pytest

from tests.support.scripted_vllm import ScriptedVllm


@pytest.fixture(scope="package")
def scripted_server():
    with ScriptedVllm() as server:
        yield server


@pytest.fixture
def scripted(scripted_server):
    yield scripted_server
    scripted_server.reset()
