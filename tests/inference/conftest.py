import pytest
from training.conftest import finished, shapes  # noqa: F401


@pytest.fixture
def image(shapes):  # noqa: F811
    return next((shapes / "ink").glob("*/*.png"))
