"""Where the tests find pictures and weights that belong to others, and so are not in the repository."""

import os
from pathlib import Path

import pytest


def outside_data():
    """The folder that PMDG_TEST_DATA names, or else ../shared, which need not exist."""
    if not (named := os.environ.get("PMDG_TEST_DATA")):
        return Path(__file__).parents[2] / "shared"
    if not Path(named).is_dir():
        pytest.fail(f"PMDG_TEST_DATA is {named}, which is not a folder.", pytrace=False)
    return Path(named).absolute()
