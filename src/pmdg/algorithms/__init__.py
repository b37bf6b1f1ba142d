"""Domain generalisation algorithms, one file per method or family. `core` holds what they share.

Every name in the registry can be imported from here, as in `from pmdg.algorithms import SD`.
"""

from typing import Any

from pmdg.algorithms.build import build_algorithm, resolve_hparams
from pmdg.algorithms.core.algorithm import Algorithm, Logs
from pmdg.algorithms.core.context import Context
from pmdg.algorithms.core.hparams import Choice, Hparam, LogUniform, Uniform
from pmdg.algorithms.core.method import Problem
from pmdg.algorithms.core.minibatch import Minibatch
from pmdg.algorithms.core.objective import Loss, Objective
from pmdg.algorithms.core.optimizer import Optimization
from pmdg.algorithms.core.outputs import Outputs
from pmdg.registry import ALGORITHMS

__all__ = [
    "Algorithm",
    "Choice",
    "Context",
    "Hparam",
    "LogUniform",
    "Logs",
    "Loss",
    "Minibatch",
    "Objective",
    "Optimization",
    "Outputs",
    "Problem",
    "Uniform",
    "build_algorithm",
    "resolve_hparams",
]


def __getattr__(name: str) -> Any:
    if name not in ALGORITHMS.built_in:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return ALGORITHMS.load(name)


def __dir__() -> list[str]:
    return [*__all__, *ALGORITHMS.built_in]
