"""What the backbone alone is worth: a linear classifier on its frozen features, from every source.

    python benchmarks/linear_probe.py DATA [BACKBONE]

It uses the splits of seed 0, every training image once, no augmentation, and equal weight for the classes.
"""

import sys
from statistics import fmean

import numpy as np
import torch
from torch.nn.functional import linear, one_hot

from pmdg.data import ImageSet, load_splits
from pmdg.data.sources import open_listing
from pmdg.inference.framing import Framing
from pmdg.inference.model import Model
from pmdg.models.backbone import Backbone, BackboneSpec
from pmdg.recipes import configure
from pmdg.runtime.device import choose_device, has_bfloat16
from pmdg.runtime.ranks import Ranks
from pmdg.training.probe import ridge_classifier


def features_of(model: Model, images: ImageSet) -> tuple[torch.Tensor, torch.Tensor]:
    batches = model.logits(model.batches(len(images)), lambda row: model.framing(images[row]))
    return torch.cat([features for _, features in batches]), torch.from_numpy(images.labels)


def balanced(labels: torch.Tensor) -> np.ndarray:
    """Rows in which the smaller classes repeat until they match the largest."""
    members = [np.flatnonzero(labels == label) for label in labels.unique()]
    return np.concatenate([np.resize(rows, max(map(len, members))) for rows in members])


def main(data: str, backbone: str | None = None) -> None:
    config = configure(data=data, source=next(iter(open_listing(data).domains)), backbone=backbone)
    splits, device = load_splits(config), choose_device()
    network = Backbone(BackboneSpec(config.backbone, config.image_size, bfloat16=has_bfloat16(device)))
    model = Model(network.to(device), (), Framing(config.image_size), device)
    # A domain is trained on and tested on the same four fifths, so one pass serves every source.
    domains = {name: features_of(model, images) for name, images in (splits.train | splits.test).items()}

    means = []
    for source, (features, labels) in sorted(domains.items()):
        rows = balanced(labels)
        head = ridge_classifier([(features[rows], one_hot(labels[rows]).float())], Ranks())
        accuracy = {
            target: (linear(theirs, *head).argmax(1) == truth).float().mean().item()
            for target, (theirs, truth) in domains.items()
            if target != source
        }
        means.append(fmean(accuracy.values()))
        print(
            f"{source}: {means[-1]:.1%}", *(f"{name} {each:.1%}" for name, each in accuracy.items()), sep="  "
        )
    print(f"mean: {fmean(means):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
