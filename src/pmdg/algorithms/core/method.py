"""What objectives and algorithms have in common: a citation, hyperparameters and requirements."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from pmdg.algorithms.core.hparams import SMALL_DATASETS, Choice, Hparam, LogUniform, complete, declared
from pmdg.errors import PmdgError


@dataclass(frozen=True)
class Problem:
    """The sizes of a training task.

    Parameters
    ----------
    num_classes, num_domains
        The numbers of classes, and of domains in each step.
    batch_size
        Images per domain and step, over all processes.
    class_balanced
        Whether every class is drawn equally often.
    num_features
        The width of the features. `build_algorithm` fills it in.
    memory_bytes
        The memory of the device, if it is known. `build_algorithm` fills it in.

    Examples
    --------
    >>> from pmdg.algorithms import Fishr
    >>> objective = Fishr(Problem(num_classes=7, num_domains=3, batch_size=32, num_features=512))
    """

    num_classes: int
    num_domains: int
    batch_size: int
    class_balanced: bool = False
    num_features: int = 0
    memory_bytes: int | None = None


class TrainingMethod(nn.Module):
    """The base of `Objective` and `Algorithm`. A docstring's first line shows in `pmdg list algorithms`."""

    paper: ClassVar[str] = ""
    least_domains: ClassVar[int] = 1
    """With fewer domains the method cannot train."""
    useful_domains: ClassVar[int] = 1
    """With fewer domains it trains, but is not the method of its paper."""
    least_batch_size: ClassVar[int] = 1
    needs_linear_head: ClassVar[bool] = False
    needs_images: str | None = None
    """Why the method cannot train on the features of a frozen backbone, or None if it can."""

    lr = Hparam(5e-5, LogUniform(-5, -3.5), on={SMALL_DATASETS: (1e-3, LogUniform(-4.5, -2.5))}, above=0)
    weight_decay = Hparam(0.0, LogUniform(-6, -2), on={SMALL_DATASETS: (0.0, None)})
    batch_size = Hparam(
        32,
        LogUniform(3, 5.5, base=2),
        on={SMALL_DATASETS: (64, LogUniform(3, 9, base=2)), ("DomainNet",): (32, LogUniform(3, 5, base=2))},
        least=1,
    )
    resnet_dropout = Hparam(0.0, Choice(0, 0.1, 0.5), below=1)
    vit_dropout = Hparam(0.0, Choice(0, 0.1, 0.5), below=1)
    nonlinear_classifier = Hparam(False)

    def __init__(self, problem: Problem | None, **hparams: Any) -> None:
        super().__init__()
        self.hparams = complete(declared(type(self)), hparams, self.name)
        self._problem = problem
        if problem is not None:
            self.check()

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def problem(self) -> Problem:
        if self._problem is None:
            raise PmdgError(f"{self.name} keeps state that depends on sizes. Call {self.name}(Problem(...)).")
        return self._problem

    @property
    def num_features(self) -> int:
        if not self.problem.num_features:
            raise PmdgError(f"{self.name} needs the width of the features, as Problem(num_features=...).")
        return self.problem.num_features

    def setup(self) -> None:
        """Creates the method's own layers, buffers and optimisers."""

    def check(self) -> None:
        """Refuses a problem on which the method cannot train."""
        if self.problem.num_domains < self.least_domains:
            raise PmdgError(
                f"{self.name} needs at least {self.least_domains} domains, and has "
                f"{self.problem.num_domains}. Give more sources, or pseudo-domains such as Org+IM+IM."
            )
        if self.problem.batch_size < self.least_batch_size:
            raise PmdgError(f"{self.name} needs a batch size of at least {self.least_batch_size}.")
        if self.needs_linear_head and self.nonlinear_classifier:
            raise PmdgError(
                f"{self.name} is defined for a linear head, so nonlinear_classifier must be false."
            )

    def remarks(self) -> Iterator[str]:
        """Warnings to print before training starts."""
        if self.problem.num_domains < self.useful_domains:
            yield (
                f"{self.name} is meant for {self.useful_domains} or more domains, and has "
                f"{self.problem.num_domains}. Add pseudo-domains, such as Org+IM+IM."
            )
