import pytest

from tests.support.scripted_task import scripted_service


@pytest.fixture
def scripted():
    with scripted_service() as running:
        yield running


@pytest.fixture
def no_resampling(monkeypatch):
    monkeypatch.setattr("scorer.evaluation.metrics.bootstrap", lambda *_: {})  # It takes seconds.
