import pytest


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """One cache for the run, away from the user's. A process also keeps what it has compiled."""
    monkeypatch.setenv("MARLCORE_CACHE", str(tmp_path_factory.getbasetemp() / "game cache"))
