"""Which weights a run keeps. No rule here ever sees a target."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from pmdg.models.classifier import Classifier
from pmdg.results import is_near_chance
from pmdg.training.plan import Plan
from pmdg.training.swad import Swad

TrainingImages = Callable[[int], Iterable[Tensor]]


def weights_of(classifier: Classifier) -> dict[str, Tensor]:
    """A copy, on the host."""
    return {name: value.to("cpu", copy=True) for name, value in classifier.state_dict().items()}


class KeepLast:
    name = "last"

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier
        self.step = 0
        self.ends_training = False

    def after_update(self) -> None:
        """Only an average of weights looks at every update."""

    def after_evaluation(self, step: int, accuracy: float, loss: float) -> None:
        self.step = step

    def finish(self, training_images: TrainingImages) -> None:
        """Puts the kept weights into the classifier."""

    def state(self) -> dict[str, Any]:
        return {"step": self.step, "ends_training": self.ends_training}

    def load_state(self, state: dict[str, Any]) -> None:
        self.step, self.ends_training = state["step"], state["ends_training"]


class KeepBest(KeepLast):
    """The highest accuracy on source validation. Of equals the earliest, as in DomainBed."""

    name = "source-validation"

    def __init__(self, classifier: Classifier) -> None:
        super().__init__(classifier)
        self.accuracy = -1.0
        self.weights: dict[str, Tensor] = {}

    def after_evaluation(self, step: int, accuracy: float, loss: float) -> None:
        if self.accepts(accuracy):
            self.step, self.accuracy = step, max(accuracy, self.accuracy)
            self.weights = weights_of(self.classifier)

    def accepts(self, accuracy: float) -> bool:
        return accuracy > self.accuracy

    def finish(self, training_images: TrainingImages) -> None:
        self.classifier.load_state_dict(self.weights)

    def state(self) -> dict[str, Any]:
        return super().state() | {"accuracy": self.accuracy, "weights": self.weights}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.accuracy, self.weights = state["accuracy"], state["weights"]


class KeepLatestSound(KeepBest):
    """The latest weights that are not clearly worse than the best, so that a collapse is not kept."""

    name = "latest-sound"

    def __init__(self, classifier: Classifier, validation_images: int, num_classes: int) -> None:
        super().__init__(classifier)
        # The second term is at least two standard errors of an accuracy.
        self._tolerance = 0.05 + validation_images**-0.5
        self._images, self._classes = validation_images, num_classes

    def accepts(self, accuracy: float) -> bool:
        tolerance = self._tolerance
        # On a few images that reaches down to chance, so most of a real lead over chance must stay as well.
        if not is_near_chance(self.accuracy, self._classes, self._images):
            tolerance = min(tolerance, (self.accuracy - 1 / self._classes) / 4)
        return accuracy >= self.accuracy - tolerance


class KeepSwadAverage(KeepLast):
    name = "swad"

    def __init__(self, classifier: Classifier, hparams: dict[str, Any]) -> None:
        super().__init__(classifier)
        self.swad = Swad(classifier, hparams)

    def after_update(self) -> None:
        self.swad.after_update()

    def after_evaluation(self, step: int, accuracy: float, loss: float) -> None:
        self.step, self.ends_training = step, self.swad.after_evaluation(loss)

    def finish(self, training_images: TrainingImages) -> None:
        self.swad.finish(training_images)

    def state(self) -> dict[str, Any]:
        return super().state() | {"swad": self.swad.training_state()}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.swad.load_training_state(state["swad"])


def choose_selection(
    plan: Plan, classifier: Classifier, validation_images: int, num_classes: int
) -> KeepLast:
    config = plan.config
    if config.swad:
        return KeepSwadAverage(classifier, config.hp)
    if config.keep == "sound":
        return KeepLatestSound(classifier, validation_images, num_classes)
    return KeepBest(classifier) if config.keep == "best" else KeepLast(classifier)
