import pytest
from training.conftest import shapes  # noqa: F401
from training.tiny import TINY

import pmdg


@pytest.fixture(scope="session")
def finished(shapes, tmp_path_factory):  # noqa: F811
    """A head on frozen features, as the default is. Unlike a few steps, it tells the images apart."""
    head_alone = {"linear_probe": True, "fine_tune": False, "precision": "fp32"}
    return pmdg.train(shapes, out=tmp_path_factory.mktemp("teacher"), **TINY | head_alone)
