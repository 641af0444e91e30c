import pytest

from tests.support.jobs import SENTIMENT, write_reviews
from tests.support.stand_in import StandIn


@pytest.fixture
def service():
    with StandIn() as running:
        yield running


@pytest.fixture(params=["out.jsonl", "out.csv"])
def out(request, tmp_path):
    return tmp_path / request.param


@pytest.fixture
def job(service, out, tmp_path):
    """The arguments of a job of 300 rows."""
    rows = write_reviews(tmp_path / "in.csv", 300)
    return ["batch", rows, "--task", SENTIMENT, "--url", service.url, "--output", out]
