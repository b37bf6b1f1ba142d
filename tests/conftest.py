import os

import pytest
from hypothesis import HealthCheck, settings
from outside_data import outside_data

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The slowest file starts first, or one worker would run it at the end while the others idle."""
    items.sort(key=lambda item: item.path.name != "test_real_weights.py")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never touch the user's cache."""
    os.environ["PMDG_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """Pictures and weights that belong to others, and so lie outside the repository."""
    folder = outside_data()
    if not folder.is_dir():
        pytest.skip("needs third-party pictures or weights: see PMDG_TEST_DATA in CONTRIBUTING.md")
    return folder
