"""A finished run as a teacher: what it says of images, and which transforms it found to keep the class."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from pmdg.config import Config
from pmdg.data import ImageSet
from pmdg.errors import PmdgError
from pmdg.features.choice import FLIP, HIDES_THE_CLASS, HUE
from pmdg.features.extractor import Extractor, split_at_features
from pmdg.features.names import words_for
from pmdg.inference.model import Model
from pmdg.inference.storage import load
from pmdg.models.model_file import checksum, read_description, read_model_file
from pmdg.results import Result
from pmdg.runs import Run
from pmdg.runtime.ranks import Ranks

# A student sees thousands of draws of a pseudo-domain, and so can use a harder one than a head that sees 100.
_LEAST_KEPT_FOR_A_STUDENT = 0.5


@dataclass(frozen=True)
class Teacher:
    run: Run
    config: Config
    result: Result
    device: str
    factory: str | None
    """The `module:factory` that may be imported to build its network."""

    @classmethod
    def open(cls, folder: str | os.PathLike[str], device: str, factory: str | None) -> Self:
        run = Run(Path(folder).expanduser())
        if not run.config_path.is_file():
            raise PmdgError(f"{run.folder} is not a run. Give the folder that `pmdg train --out` wrote.")
        teacher = cls(run, run.config, run.result, device, factory)
        if not run.model_path.is_file():
            raise PmdgError(f"The run in {run.folder} has lost its {run.model_path.name}. Train it again.")
        return teacher

    @cached_property
    def model(self) -> Model:
        return load(self.run, backbone=self.factory, device=self.device)

    @cached_property
    def fingerprint(self) -> str:
        """Of its weights, classes, preprocessing and temperature."""
        path = self.run.model_path
        return str(read_description(path).get("checksum") or checksum(*read_model_file(path)))[:16]

    @property
    def kept_transforms(self) -> list[str]:
        """What it trained on, and the other candidates that keep enough of the class."""
        candidates = (
            each
            for each in self.result.get("candidates", [])
            if not each["dropped_because"]
            or (
                each["dropped_because"] == HIDES_THE_CLASS and each["label_kept"] >= _LEAST_KEPT_FOR_A_STUDENT
            )
        )
        names = [*self.result["pseudo_domains"].split("+"), *(each["name"] for each in candidates)]
        return [name for name in dict.fromkeys(["Org", *names]) if name not in (FLIP, HUE)]

    @property
    def trusted_names(self) -> list[str]:
        """The classes in words, if its run found that all of them describe their images."""
        verdict = self.result.get("class_names")
        if not verdict or not verdict["trust"] or verdict["left_out"]:
            return []
        return words_for(self.model.classes, self.config.descriptions)

    def kept(self, step: Literal["flip", "hue_jitter"]) -> bool:
        # Format 1 made no choice, so its settings say what it trained with.
        return self.result.get("trained", {}).get(step, getattr(self.config, step)) is True

    @torch.no_grad()
    def logits(self, images: ImageSet) -> Tensor:
        """N×C, calibrated. The images must have been read for the teacher's size."""
        model = self.model
        if model.depends_on_batch:  # Its answer is not the image's alone, and so cannot be cached.
            batches = model.logits(model.batches(len(images)), lambda row: model.framing(images[row]))
            rows, logits = zip(*batches, strict=True)
            return torch.cat(logits)[np.argsort(np.concatenate(rows))] / model.temperature
        extractor, on_features = self._parts
        features = extractor.features(images, title=f"Asking the teacher about {images.name}")
        return on_features.classifier.eval()(features.to(model.device)).cpu() / model.temperature

    @property
    def extractor(self) -> Extractor:
        return self._parts[0]

    @cached_property
    def _parts(self) -> tuple[Extractor, Model]:
        return split_at_features(self.model, Ranks())
