import pytest


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Never the user's probes, and no holds left in their cache."""
    monkeypatch.setenv("SCORER_CACHE_DIR", str(tmp_path / "cache"))
