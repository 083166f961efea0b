import pytest


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder, so that commands read as users type them."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
