"""Training by steps on the teacher's labels.

The teacher sees each image once, as it is. The student must give the same answer for every new draw of
every pseudo-domain, so the teacher's cost does not grow with the length of training.
"""

import numpy as np

from pmdg.algorithms import Minibatch
from pmdg.batch import Batch
from pmdg.distillation.lessons import Lessons
from pmdg.training.loader import Loader
from pmdg.training.trainer import Trainer
from pmdg.training.work import Work
from pmdg.transforms import PseudoDomains


class StudentTrainer(Trainer):
    """In place of its class, each image carries its row in the table of soft labels."""

    def __init__(self, work: Work, lessons: Lessons) -> None:
        self._sources = [each.student for each in lessons.taught]
        self._soft_labels = lessons.soft_labels.to(work.device)
        super().__init__(work)

    def make_loader(self, views: PseudoDomains) -> Loader:
        # Unlabelled images all have the label 0, and so are drawn equally often. Balancing the teacher's
        # classes would repeat its mistakes wherever a class is absent.
        ends = np.cumsum([len(images) for images in self._sources])
        rows = np.split(np.arange(ends[-1]), ends[:-1])
        return Loader(self.config, self._sources, views, self.device, self.ranks, rows)

    def minibatch(self, batch: Batch) -> Minibatch:
        soft_labels = self._soft_labels[batch.labels]
        if batch.second_labels is not None and batch.second_share is not None:
            soft_labels = soft_labels.lerp(
                self._soft_labels[batch.second_labels], batch.second_share[..., None]
            )
        domains, size = batch.labels.shape
        return Minibatch(batch.images.flatten(0, 1), soft_labels.flatten(0, 1), (size,) * domains)
