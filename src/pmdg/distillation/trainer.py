"""Training by steps on the teacher's labels.

The teacher sees each image once, as it is. The student must give the same answer for every new draw of
every pseudo-domain, so the teacher's cost does not grow with the length of training.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor

from pmdg.algorithms import Minibatch
from pmdg.batch import Batch
from pmdg.distillation.geometry import rearranged
from pmdg.distillation.lessons import Lessons
from pmdg.distillation.zero_shot import fits, zero_shot_head
from pmdg.features.head import Fit, HeadProblem
from pmdg.inference.scores import Score, accuracies
from pmdg.progress import say
from pmdg.runtime.random import stream
from pmdg.training.initial_head import layers_before_head, set_head
from pmdg.training.loader import Loader
from pmdg.training.selection import KeepLatestSound, weights_of
from pmdg.training.trainer import Trainer
from pmdg.training.views import build_views
from pmdg.training.work import Work
from pmdg.transforms import PseudoDomains

# Unlabelled images are the style that the student is meant for, so it sees many of them as they are.
_MORE_ORIGINALS = ("Org",) * 3
# Half is the usual best. Less is taken where the held-out source would clearly suffer.
_ZERO_SHOT_SHARES = (1 / 2, 1 / 3, 1 / 6)


class StudentLoader(Loader):
    """In place of its class, each image carries its row in the table of soft labels."""

    def __init__(self, work: Work, lessons: Lessons, views: Sequence[PseudoDomains]) -> None:
        # Unlabelled images all have the label 0, and so are drawn equally often. Balancing the teacher's
        # classes would repeat its mistakes wherever a class is absent.
        sources = [each.student for each in lessons.taught]
        super().__init__(work.plan.config, sources, views, work.device, work.ranks)
        self._first_rows = np.cumsum([0, *map(len, sources)])
        self._seed = work.plan.config.seed
        self._geometry = [
            lessons.geometry["unlabelled" if each is lessons.site else "source"] for each in lessons.taught
        ]

    def read(self, step: int, source: int, drawn: np.ndarray) -> tuple[list[list[np.ndarray]], np.ndarray]:
        batches, _ = super().read(step, source, drawn)
        rng, geometry = stream(self._seed, "geometry", step, source), self._geometry[source]
        changed = [[rearranged(picture, rng, geometry) for picture in batch] for batch in batches]
        return changed, self._first_rows[source] + drawn


class StudentTrainer(Trainer):
    def __init__(self, work: Work, lessons: Lessons) -> None:
        self._lessons = lessons
        self._soft_labels = lessons.soft_labels.to(work.device)
        self._zero_shot_weights: dict[str, Tensor] = {}
        super().__init__(work)

    def start(self, problem: HeadProblem) -> Fit | None:
        network = self.algorithm.network
        is_linear = not layers_before_head(network)
        head = zero_shot_head(self._lessons.teacher, self._work.plan.backbone) if is_linear else None
        source = problem.domains[0]
        if head is None or not fits(head, source.features, problem.labels[source.rows]):
            return super().start(problem)
        say("The student starts from the class names, by way of the ImageNet classes that it knows.")
        set_head(network, head)
        self._zero_shot_weights = weights_of(self.model.classifier)
        return None

    def finish(self) -> dict[str, Score]:
        """Goes part of the way back to the zero-shot network (WiSE-FT, Wortsman et al. 2022)."""
        scores, classifier, start = super().finish(), self.model.classifier, self._zero_shot_weights
        if not start or not isinstance(self.selection, KeepLatestSound):
            return scores
        tuned = weights_of(classifier)
        for share in _ZERO_SHOT_SHARES:
            classifier.load_state_dict(
                {
                    name: value.lerp(start[name], share) if value.is_floating_point() else value
                    for name, value in tuned.items()
                }
            )
            blended = self._validate()
            if self.selection.accepts(fmean(accuracies(blended).values())):
                say(f"The weights go {share:.0%} of the way back to their start from the class names.")
                self.share_of_start = share
                return blended
        classifier.load_state_dict(tuned)
        return scores

    def state(self) -> dict[str, Any]:
        return super().state() | {"zero_shot_weights": self._zero_shot_weights}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self._zero_shot_weights = state.get("zero_shot_weights", {})

    def make_loader(self, views: PseudoDomains) -> Loader:
        by_source, domains = [views] * len(self._lessons.train), self._work.domains
        if self._lessons.unlabelled:
            of_site = replace(domains, transforms=(*domains.transforms, *_MORE_ORIGINALS))
            by_source.append(build_views(of_site, self.config, self.splits))
        return StudentLoader(self._work, self._lessons, by_source)

    def minibatch(self, batch: Batch) -> Minibatch:
        soft_labels = self._soft_labels[batch.labels]
        if batch.second_labels is not None and batch.second_share is not None:
            soft_labels = soft_labels.lerp(
                self._soft_labels[batch.second_labels], batch.second_share[..., None]
            )
        domains, size = batch.labels.shape
        return Minibatch(batch.images.flatten(0, 1), soft_labels.flatten(0, 1), (size,) * domains)
