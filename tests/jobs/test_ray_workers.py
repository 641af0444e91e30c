"""How Ray workers start, with Ray's two calls scripted: a real cluster cannot order failures."""

import pytest

from scorer.errors import ScorerError, Unavailable
from scorer.jobs.ray.cluster import worker_environment
from scorer.protocol.api import ServedModel


def test_a_job_starts_unless_every_worker_fails(monkeypatch):
    from scorer.jobs.ray import workers

    def get(result):
        if result is None:
            raise workers.ray.exceptions.RayError("The node is gone.")
        return result

    monkeypatch.setattr(workers.ray, "wait", lambda results: (results[:1], results[1:]))
    monkeypatch.setattr(workers.ray, "get", get)
    failures, loaded = [Unavailable("Out of memory."), None], ServedModel("m", "float16")
    assert workers._first_loaded([*failures, loaded]) == loaded
    with pytest.raises(ScorerError, match="Out of memory"):
        workers._first_loaded(failures)


def test_workers_get_the_hubs_and_the_engines_variables():
    passed = dict.fromkeys(["HF_TOKEN", "VLLM_USE_V1", "SCORER_DTYPE"], "x")
    kept = dict.fromkeys(["SCORER_API_KEY_FILE", "VLLM_HOST_IP", "AWS_SECRET_ACCESS_KEY"], "x")
    assert worker_environment(passed | kept) == passed
