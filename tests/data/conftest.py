import pytest

from pmdg.data.published import mirrors


@pytest.fixture(autouse=True)
def cache_root(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("PMDG_CACHE", str(folder))
    monkeypatch.delenv("PMDG_CACHE_GB", raising=False)
    return folder


@pytest.fixture(autouse=True)
def no_real_mirrors(monkeypatch):
    for name in list(mirrors.MIRRORS):
        monkeypatch.setitem(mirrors.MIRRORS, name, [])
