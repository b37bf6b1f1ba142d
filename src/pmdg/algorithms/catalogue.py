"""Descriptions of the algorithms as plain data, for listings and the manual."""

import inspect
from typing import Any

from pmdg.algorithms.build import load_method
from pmdg.algorithms.core.hparams import declared
from pmdg.algorithms.core.method import TrainingMethod
from pmdg.algorithms.core.objective import Objective


def describe(name: str) -> dict[str, Any]:
    """`common` marks a hyperparameter that every algorithm has, with the same default and search range."""
    method = load_method(name)
    return {
        "summary": (inspect.getdoc(method) or "").partition("\n")[0] if method.__doc__ else "",
        "paper": method.paper,
        "least_domains": method.least_domains,
        "loss_only": issubclass(method, Objective),
        "needs_images": method.needs_images,
        "hparams": describe_hparams(method),
    }


def describe_hparams(cls: type) -> list[dict[str, Any]]:
    common = declared(TrainingMethod)
    return [
        {
            "name": name,
            "default": hparam.default,
            "search": str(hparam.search or "fixed"),
            "common": hparam is common.get(name),
        }
        for name, hparam in declared(cls).items()
    ]
