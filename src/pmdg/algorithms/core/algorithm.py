"""The base class of every algorithm."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from pmdg.algorithms.core.context import Context
from pmdg.algorithms.core.draws import StepDraws
from pmdg.algorithms.core.method import Problem, TrainingMethod
from pmdg.algorithms.core.minibatch import Minibatch
from pmdg.algorithms.core.optimizer import Optimizer, Rule
from pmdg.algorithms.core.outputs import Outputs
from pmdg.models.batch_norm import live_batch_norms
from pmdg.models.classifier import Classifier, Layout
from pmdg.models.featurizer import MakeFeaturizer

Logs = dict[str, Tensor]
Gradients = list[Tensor | None]


class Algorithm(TrainingMethod):
    """The base class of methods that need their own update, and not only a loss.

    A subclass writes `train_step`, and `setup` if it needs more than one optimiser for `network`. Submodules,
    buffers and the optimisers of `add_optimizer` are saved and resumed. A step that uses `outputs` and
    `minimise` gives the same result in any number of processes.

    Parameters
    ----------
    problem
        The numbers of classes and domains, and the batch size.
    make_featurizer
        Returns a new backbone each time it is called.
    context
        The device, the processes, the seed and the optimiser's settings.
    **hparams
        Values for the hyperparameters that the class declares. The others keep their defaults.

    Examples
    --------
    >>> class OneDomainAtATime(Algorithm):
    ...     def train_step(self, batch):
    ...         for domain in batch.domains():
    ...             loss = self.outputs(domain).cross_entropy
    ...             self.minimise(loss, self.optimizer)
    ...         return {"loss": loss}
    """

    needs_images: str | None = (
        "This algorithm may use the images themselves. If it does not, set needs_images = None in its class"
    )

    def __init__(
        self, problem: Problem, make_featurizer: MakeFeaturizer, context: Context, **hparams: Any
    ) -> None:
        self.context = context
        super().__init__(problem, **hparams)
        self.step = 0
        self.make_featurizer = make_featurizer
        self.optimizers: list[Optimizer] = []
        self.network = Classifier(self.layout(), make_featurizer)
        featurizer = self.network.featurizer
        self.dropout = nn.Dropout(self.vit_dropout if featurizer.is_transformer else self.resnet_dropout)
        self._problem = replace(
            problem, num_features=featurizer.num_features, memory_bytes=context.memory_bytes()
        )
        self.setup()
        self.to(context.device).train()

    # Methods to override

    def layout(self) -> Layout:
        return Layout(self.problem.num_classes, deep_head=self.nonlinear_classifier)

    def setup(self) -> None:
        self.optimizer = self.add_optimizer(self.network)

    def train_step(self, batch: Minibatch) -> Logs:
        """Changes the weights once, and returns scalars to log, among them `loss`."""
        raise NotImplementedError(f"{self.name} must define train_step.")

    # The trainer's interface

    @property
    def classifier(self) -> Classifier:
        """The model to evaluate and to keep."""
        return self.network

    @property
    def learning_rate(self) -> float:
        """The backbone's learning rate in the next update."""
        return self.optimizers[0].learning_rate(self.step)

    def update(self, batch: Minibatch) -> Logs:
        with self.context.seeded_dropout(self.step):
            logs = self.train_step(batch)
        self.step += 1
        return {name: value.detach() for name, value in logs.items()}

    def training_state(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        return {"step": self.step, "modules": self.state_dict(), "optimizers": optimizers}

    def load_training_state(self, state: Mapping[str, Any]) -> None:
        self.step = state["step"]
        self.load_state_dict(state["modules"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        yield from self.network.featurizer.remarks()
        if not self.dropout.p and (self.resnet_dropout or self.vit_dropout):
            used = "vit_dropout" if self.network.featurizer.is_transformer else "resnet_dropout"
            yield f"There is no dropout: this backbone takes {used}, which is 0."
        if self.classifier.depends_on_batch:
            yield f"{self.name} adapts to each batch: an image's prediction depends on the images beside it."

    # Helpers for subclasses

    @property
    def draws(self) -> StepDraws:
        return self.context.draws(self.step)

    def add_optimizer(
        self,
        *modules: nn.Module,
        lr: float | None = None,
        weight_decay: float | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        rule: Rule | None = None,
    ) -> Optimizer:
        """Creates an optimiser that follows the run's schedule and is saved with the checkpoint.

        Parameters
        ----------
        *modules
            The modules whose trainable parameters it updates.
        lr, weight_decay
            Default: the hyperparameters of these names.
        betas
            Adam's decay rates.
        rule
            adam, adamw, sgd (with Nesterov momentum) or heavy_ball. Default: the run's optimiser.
        """
        optimization = self.context.optimization
        optimizer = Optimizer(
            modules,
            optimization,
            lr=self.lr if lr is None else lr,
            weight_decay=self.weight_decay if weight_decay is None else weight_decay,
            rule=rule or optimization.optimizer,
            betas=betas,
            device=self.context.device,
        )
        self.optimizers.append(optimizer)
        return optimizer

    def gather(self, batch: Minibatch, rows: Tensor) -> Tensor:
        """`rows`, one for each image of `batch`, joined with those of the other ranks."""
        return batch.gather(rows, self.context.ranks)

    def mean_over_ranks(self, tensor: Tensor) -> Tensor:
        """The mean over all processes, differentiable any number of times."""
        ranks = self.context.ranks
        return tensor if ranks.count == 1 else ranks.sum(tensor) / ranks.count

    def featurize(self, batch: Minibatch, *, separately: bool = False) -> Tensor:
        """The features of all ranks, before dropout. `separately` gives each domain its own pass."""
        featurizer = self.network.featurizer
        # Without live BatchNorm, one pass gives the same result as several, and is faster.
        if not (separately and live_batch_norms(featurizer)):
            return self.gather(batch, featurizer(batch.images))
        with featurizer.precision():  # Within one block, the passes share the bfloat16 copy of the weights.
            features = [featurizer(domain.images) for domain in batch.domains()]
        return self.gather(batch, torch.cat(features))

    def outputs(self, batch: Minibatch, *, separately: bool = False) -> Outputs:
        """Runs the network, and returns the features, logits and labels of all processes.

        Parameters
        ----------
        batch
            The step's mini-batch, or a part of it such as `batch.domain(0)`.
        separately
            Give each domain its own forward pass, and so its own BatchNorm statistics.
        """
        return self.outputs_from(batch, self.featurize(batch, separately=separately))

    def outputs_from(self, batch: Minibatch, features: Tensor) -> Outputs:
        """Takes the result of `featurize` through dropout and the head."""
        features, head = self.network.activation(self.dropout(features)), self.network.head
        return Outputs(features, head(features), self.soft_labels(batch), self.sizes(batch), self.draws, head)

    def soft_labels(self, batch: Minibatch) -> Tensor:
        return self.gather(batch, batch.soft_labels)

    def sizes(self, batch: Minibatch) -> tuple[int, ...]:
        return tuple(size * self.context.ranks.count for size in batch.sizes)

    def gradients(self, loss: Tensor, parameters: Sequence[Tensor]) -> Gradients:
        """Returns each parameter's gradient, averaged over the processes. An unused one gets None.

        Parameters
        ----------
        loss
            A scalar.
        parameters
            The tensors to differentiate by, such as `self.optimizer.parameters`.
        """
        loss.backward(inputs=list(parameters))
        gradients = [parameter.grad for parameter in parameters]
        for parameter in parameters:
            parameter.grad = None
        self.context.ranks.average_in_place([gradient for gradient in gradients if gradient is not None])
        return gradients

    def minimise(self, loss: Tensor, *optimizers: Optimizer) -> None:
        """Takes one optimisation step.

        Parameters
        ----------
        loss
            The scalar to minimise.
        *optimizers
            The optimisers that step. Only the gradients of their parameters are computed.
        """
        gradients = iter(self.gradients(loss, [p for optimizer in optimizers for p in optimizer.parameters]))
        for optimizer in optimizers:
            optimizer.apply([next(gradients) for _ in optimizer.parameters], self.step)
