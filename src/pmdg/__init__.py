"""Train an image classifier on one domain so that it holds up on unseen ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pmdg.adaptation.api import adapt
    from pmdg.advice.api import advise
    from pmdg.batch import Batch
    from pmdg.data import read_image
    from pmdg.distillation.api import distil
    from pmdg.errors import PmdgError
    from pmdg.evaluation.api import Evaluation, evaluate
    from pmdg.experiments.paper import paper
    from pmdg.experiments.sweeps import sweep
    from pmdg.exporting.api import export
    from pmdg.inference.loading import load
    from pmdg.inference.model import Model
    from pmdg.reports import report
    from pmdg.runs import Run
    from pmdg.training.api import train
    from pmdg.training.work import Event
    from pmdg.transforms import PseudoDomains

__all__ = [
    "Batch",
    "Evaluation",
    "Event",
    "Model",
    "PmdgError",
    "PseudoDomains",
    "Run",
    "adapt",
    "advise",
    "distil",
    "evaluate",
    "export",
    "load",
    "paper",
    "read_image",
    "report",
    "sweep",
    "train",
]

# Each name is imported on first use, so that `pmdg --help` does not wait for torch.
_HOMES = {
    "Batch": "pmdg.batch",
    "Evaluation": "pmdg.evaluation.api",
    "Event": "pmdg.training.work",
    "Model": "pmdg.inference.model",
    "PmdgError": "pmdg.errors",
    "PseudoDomains": "pmdg.transforms",
    "Run": "pmdg.runs",
    "adapt": "pmdg.adaptation.api",
    "advise": "pmdg.advice.api",
    "distil": "pmdg.distillation.api",
    "evaluate": "pmdg.evaluation.api",
    "export": "pmdg.exporting.api",
    "load": "pmdg.inference.loading",
    "paper": "pmdg.experiments.paper",
    "read_image": "pmdg.data",
    "report": "pmdg.reports",
    "sweep": "pmdg.experiments.sweeps",
    "train": "pmdg.training.api",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("pmdg")
    if name not in _HOMES:
        raise AttributeError(f"module 'pmdg' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
