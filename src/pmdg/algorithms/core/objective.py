"""Methods that are only a loss, and the algorithm that minimises such a loss."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor

from pmdg.algorithms.core.algorithm import Algorithm, Logs
from pmdg.algorithms.core.context import Context
from pmdg.algorithms.core.hparams import declared
from pmdg.algorithms.core.method import Problem, TrainingMethod
from pmdg.algorithms.core.minibatch import Minibatch
from pmdg.algorithms.core.outputs import Outputs
from pmdg.models.batch_norm import statistics_repeated
from pmdg.models.featurizer import MakeFeaturizer


class Loss:
    """The result of an objective.

    Parameters
    ----------
    value
        The scalar to minimise.
    **logs
        Scalars to log, by name. `loss` is logged as `value` unless it is given here.

    Examples
    --------
    >>> import torch
    >>> Loss(torch.tensor(1.5), penalty=torch.tensor(0.5)).logs
    {'loss': tensor(1.5000), 'penalty': tensor(0.5000)}
    """

    def __init__(self, value: Tensor, /, **logs: Tensor) -> None:
        self.value = value
        self.logs: Logs = {name: term.detach() for name, term in {"loss": value, **logs}.items()}


class Objective(TrainingMethod):
    """The base class of methods that are only a loss: a module from `Outputs` to `Loss`, for any loop.

    Parameters
    ----------
    problem
        The numbers of classes, domains and features. Only an objective with layers or buffers needs it.
    **hparams
        Values for the hyperparameters that the class declares. The others keep their defaults.

    Examples
    --------
    >>> import torch
    >>> from pmdg.algorithms import Hparam
    >>> class WorstDomain(Objective):
    ...     weight = Hparam(1.0)
    ...
    ...     def forward(self, out):
    ...         return Loss(out.cross_entropy + self.weight * out.risks.max())
    >>> out = Outputs.stacked(torch.zeros(2, 1, 8), torch.zeros(2, 1, 2), torch.tensor([[0], [1]]), step=0)
    >>> WorstDomain(weight=2)(out).value
    tensor(2.0794)
    """

    separate_passes: ClassVar[bool] = False
    """Whether each domain gets its own forward pass. This matters only if BatchNorm is not frozen."""
    second_pass_for_logits: ClassVar[bool] = False
    """Whether features and logits come from two passes. This affects dropout and BatchNorm's statistics."""

    def __init__(self, problem: Problem | None = None, **hparams: Any) -> None:
        super().__init__(problem, **hparams)
        self.warm_ups = {
            name: self.hparams[name] for name, each in declared(type(self)).items() if each.warm_up
        }
        self.setup()

    def forward(self, out: Outputs) -> Loss:
        raise NotImplementedError(f"{self.name} must define forward.")

    def restarts_optimizer(self, step: int) -> bool:
        """Whether to reset the optimiser before this step: a jump in the loss invalidates Adam's moments."""
        return step in self.warm_ups.values()

    def peak_learning_rate(self, step: int) -> float:
        """The learning rate at this step, before the run's warm-up and schedule are applied."""
        return self.lr


class Minimiser(Algorithm):
    """The algorithm that trains a network on any `Objective`."""

    def __init__(
        self,
        objective: type[Objective],
        problem: Problem,
        make_featurizer: MakeFeaturizer,
        context: Context,
        **hparams: Any,
    ) -> None:
        self._make_objective = lambda: objective(self.problem, **hparams)
        self.needs_images = objective.needs_images
        common = {name: hparams[name] for name in declared(TrainingMethod) if name in hparams}
        super().__init__(problem, make_featurizer, context, **common)

    def setup(self) -> None:
        self.objective = self._make_objective()
        self.optimizer = self.add_optimizer(self.network, self.objective)

    @property
    def learning_rate(self) -> float:
        self.optimizer.lr = self.objective.peak_learning_rate(self.step)
        return super().learning_rate

    def train_step(self, batch: Minibatch) -> Logs:
        objective = self.objective
        self.optimizer.lr = objective.peak_learning_rate(self.step)
        if objective.restarts_optimizer(self.step):
            self.optimizer.restart()

        with statistics_repeated(self.network, times=2 if objective.second_pass_for_logits else 1):
            features = self.featurize(batch, separately=objective.separate_passes)
            out = self.outputs_from(batch, features)
            if objective.second_pass_for_logits:
                out = replace(out, logits=self.network.head(self.dropout(features)))
            loss = objective(out)
            self.minimise(loss.value, self.optimizer)
        return loss.logs

    def remarks(self) -> Iterator[str]:
        yield from self.objective.remarks()
        yield from super().remarks()
        total = self.context.optimization.total_steps
        for name, steps in self.objective.warm_ups.items():
            if total is not None and total <= steps:
                yield (
                    f"{self.objective.name} is still warming up when this run ends after {total:,} steps, "
                    f"so its penalty never gets its full weight. Lower --hp.{name}, which is {steps:,}."
                )
