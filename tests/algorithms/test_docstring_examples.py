"""The examples in the docstrings of the algorithms' and transforms' public classes run as shown."""

import doctest
from importlib import import_module

import pytest

MODULES = [
    "batch",
    *(f"transforms.{name}" for name in ("base", "pseudo_domains")),
    *(f"algorithms.core.{name}" for name in ("algorithm", "hparams", "method", "objective", "outputs")),
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_run(name):
    failed, attempted = doctest.testmod(import_module(f"pmdg.{name}"))
    assert attempted and not failed
