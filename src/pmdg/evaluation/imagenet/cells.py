"""Scores one cell of the ImageNet suite, and keeps the score so that an interrupted evaluation resumes."""

import hashlib
import json
from contextlib import suppress
from dataclasses import astuple, replace
from typing import NamedTuple

import numpy as np
import torch

from pmdg.data import ImageSet, UnreadableImage, stream_files
from pmdg.data.folders.scan import walk
from pmdg.data.stores import FileStore
from pmdg.errors import PmdgError
from pmdg.evaluation.imagenet.folders import SuitePart
from pmdg.evaluation.imagenet.sets import Variant, wordnet_ids
from pmdg.files import cache_folder, write_text
from pmdg.inference.model import Model
from pmdg.models.backbone import Backbone
from pmdg.models.model_file import checksum
from pmdg.progress import progress, say
from pmdg.runtime.ranks import Ranks

_FORMAT = 1  # Raised when scoring changes, so that kept scores lapse.
_CROPPED_SIDE = 224


class CellScore(NamedTuple):
    correct: int = 0
    images: int = 0
    unreadable: int = 0

    @property
    def accuracy(self) -> float:
        return self.correct / self.images


class CellScorer:
    def __init__(self, model: Model, ranks: Ranks) -> None:
        known = set(wordnet_ids())
        self._model, self._ranks = model, ranks
        self._columns = {name.lower(): at for at, name in enumerate(model.classes) if name.lower() in known}
        if not self._columns:
            raise PmdgError(
                f"The ImageNet suite needs a model whose classes are WordNet ids such as {min(known)}, "
                f"but this one's are {', '.join(model.classes[:3])}, …"
            )
        self._model_hash = _hash_model(model)

    @property
    def known_classes(self) -> set[str]:
        return set(self._columns)

    def score(self, cell: SuitePart, title: str) -> CellScore:
        """Images of a class that the model lacks are left out."""
        names, labels = [], []
        for class_folder, wordnet_id in cell.classes.items():
            if wordnet_id in self._columns:
                for folder in walk(cell.folder / class_folder):
                    names += ["/".join((class_folder, *folder.parts, image)) for image in folder.images]
                    labels += [self._columns[wordnet_id]] * len(folder.images)
        if not names:
            return CellScore()

        store, entry, kept = FileStore(cell.folder), None, None
        if self._ranks.is_first:
            key = [_FORMAT, self._model_hash, cell.variant.name, store.stamp(names), labels]
            entry = cache_folder("imagenet-suite") / hashlib.sha256(json.dumps(key).encode()).hexdigest()
            with suppress(OSError, ValueError, TypeError):
                kept = CellScore._make(json.loads(entry.read_bytes()))
        # The first rank decides for all, since machines need not share a cache.
        if kept := self._ranks.collect(kept)[0]:
            return kept

        images = stream_files(cell.name, [store.name(name) for name in names], labels)
        score = self._score_images(images, cell.variant, title)
        # A file may have been unreadable only for the moment, as on a network drive.
        if entry and not score.unreadable:
            write_text(entry, json.dumps(score))
        return score

    def _score_images(self, images: ImageSet, variant: Variant, title: str) -> CellScore:
        own = self._model.batches(len(images))[self._ranks.index :: self._ranks.count]
        unreadable: list[UnreadableImage] = []
        all_logits = self._model.logits(own, lambda row: self._frame(images[row], variant), unreadable.append)

        competing = torch.tensor([self._columns[name] for name in variant.classes if name in self._columns])
        correct = 0
        with progress(title, sum(map(len, own))) as bar:
            for rows, logits in all_logits:
                correct += int(
                    (competing[logits[:, competing].argmax(1)].numpy() == images.labels[rows]).sum()
                )
                bar.advance(len(rows))

        errors = [error for part in self._ranks.collect(unreadable) for error in part]
        for error in errors:
            say(str(error))
        return CellScore(sum(self._ranks.collect(correct)), len(images) - len(errors), len(errors))

    def _frame(self, pixels: np.ndarray, variant: Variant) -> np.ndarray:
        framing = self._model.framing
        if variant.already_cropped:
            # Resizing once more would smooth the corruption away, and the crop would cut off a second margin.
            side = min(*pixels.shape[:2], max(_CROPPED_SIDE, framing.size))
            top, left = (round((length - side) / 2) for length in pixels.shape[:2])
            return replace(framing, crop_share=None)(pixels[top : top + side, left : left + side])
        return framing(pixels)


def _hash_model(model: Model) -> str:
    """Covers all that decides a prediction: weights, architecture, precision, classes and preprocessing."""
    backbones = [module for module in model.classifier.modules() if isinstance(module, Backbone)]
    networks = [(astuple(backbone.spec), astuple(backbone.architecture)) for backbone in backbones]
    description = (networks, getattr(model.classifier, "layout", None), model.classes, astuple(model.framing))
    return checksum(ascii(description), model.classifier.state_dict())
