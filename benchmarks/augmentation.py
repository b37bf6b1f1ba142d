"""Augmentation on one core at 224 pixels, up to a float batch, against other libraries and a training step.

python benchmarks/augmentation.py IMAGE_FOLDER
"""

import argparse
import os
import random
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from baseline import PillowIPMix, default_augmentation
from PIL import Image
from rates import compare, median_rates
from torchvision import transforms
from torchvision.transforms import v2
from torchvision.transforms.functional import to_tensor
from training import bare_step

from pmdg import PseudoDomains, read_image
from pmdg.data import find_images
from pmdg.recipes import configure
from pmdg.runtime.process import tune_process
from pmdg.transforms.core.pictures import shared_fractals

SIZE, BATCH = 224, 32
WEIGHT_FREE = (
    "Org",
    "IM",
    "AM",
    "RA",
    "TA",
    "PixMix",
    "Sketch",
    "Toon",
    "RC",
    "ProRC",
    "MU",
    "CM",
    "Fourier",
)
Work = Callable[[], int]


def open_rgb(path: Path) -> Image.Image:
    return Image.open(path).convert("RGB")


def unchanged(item: Any) -> Any:
    return item


@cache
def pillow_ipmix() -> PillowIPMix:
    """Also loads all of pmdg's fractals, as the first few dozen steps of a run do."""
    fractals = shared_fractals()
    pictures = [fractals.get(index, SIZE).reshape(256, 256, 3) for index in range(len(fractals))]
    return PillowIPMix([Image.fromarray(picture) for picture in pictures[:16]], SIZE)


def baseline(items: Sequence[Any], augment: Callable[[Any], Image.Image], paired: bool) -> Work:
    """Org+IM+IM, without the cost of a DataLoader's processes."""
    views = (to_tensor, pillow_ipmix(), pillow_ipmix())

    def sample() -> list[Image.Image]:
        return [augment(item) for item in random.choices(items, k=BATCH)]

    def work() -> int:
        shared = sample() if paired else None
        return sum(len(torch.stack([view(image) for image in shared or sample()])) for view in views)

    return work


def paired(views: PseudoDomains, items: Sequence[Any], load: Callable[[Any], np.ndarray] = unchanged) -> Work:
    return lambda: views([load(item) for item in random.choices(items, k=BATCH)], [0] * BATCH).labels.numel()


def independent(
    views: PseudoDomains, items: Sequence[Any], load: Callable[[Any], np.ndarray] = unchanged
) -> Work:
    steps = count()

    def work() -> int:
        out = np.empty((len(views), BATCH, SIZE, SIZE, 3), np.float32)
        batches = [[load(item) for item in random.choices(items, k=BATCH)] for _ in views.names]
        views.image_stage(batches, out, step=next(steps))
        return len(views) * BATCH

    return work


def one_by_one(
    items: Sequence[Any], *steps: Callable[[Any], Any], collate: Callable[[list], Any] = torch.stack
) -> Work:
    transform = transforms.Compose(steps)
    return lambda: len(collate([transform(item) for item in random.choices(items, k=BATCH)]))


def time_org_im_im(paths: list[Path], arrays: list[np.ndarray], seconds: float) -> None:
    views, augment = PseudoDomains("Org+IM+IM"), default_augmentation(SIZE)
    paper = PseudoDomains("Org+IM+IM", settings=configure("paper").transforms)
    contenders = {
        "baseline: independent, from files": baseline(
            paths, lambda path: augment(open_rgb(path)), paired=False
        ),
        "baseline: paired, decoded": baseline(list(map(Image.fromarray, arrays)), augment, paired=True),
        "pmdg: independent, from files": independent(views, paths, read_image),
        "pmdg: paired, from files": paired(views, paths, read_image),
        "pmdg: independent, decoded": independent(views, arrays),
        "pmdg: independent, decoded, the paper recipe's settings": independent(paper, arrays),
        "pmdg: paired, decoded": paired(views, arrays),
    }
    compare("Org+IM+IM", contenders, seconds)


def time_default_augmentation(arrays: list[np.ndarray], seconds: float) -> None:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations
    import cv2

    cv2.setNumThreads(1)
    steps = [
        albumentations.RandomResizedCrop((SIZE, SIZE), scale=(0.7, 1)),
        albumentations.HorizontalFlip(),
        albumentations.ColorJitter(0.3, 0.3, 0.3, 0.3, p=1),
        albumentations.ToGray(p=0.1),
    ]

    def peer(*more: Any) -> Work:
        composed = albumentations.Compose([*steps, *more])
        return one_by_one(arrays, lambda image: composed(image=image)["image"], collate=np.stack)

    contenders = {
        "albumentations, stopping at bytes": peer(),
        "albumentations": peer(albumentations.ToFloat()),
        "pmdg": paired(PseudoDomains("Org"), arrays),
    }
    compare("Default augmentation, decoded", contenders, seconds)


def time_policies(arrays: list[np.ndarray], seconds: float) -> None:
    import kornia.augmentation as kornia

    def default(library: Any, **jitter: float) -> list[Any]:
        return [
            library.RandomResizedCrop((SIZE, SIZE), scale=(0.7, 1)),
            library.RandomHorizontalFlip(),
            library.ColorJitter(0.3, 0.3, 0.3, 0.3, **jitter),
            library.RandomGrayscale(p=0.1),
        ]

    pillows = list(map(Image.fromarray, arrays))
    tensors = [torch.from_numpy(array).permute(2, 0, 1) for array in arrays]
    to_float = v2.ToDtype(torch.float32, scale=True)
    # kornia takes a float batch of one size, which is made beforehand and not counted.
    floats = to_float(torch.stack([v2.functional.resize(image, [SIZE, SIZE]) for image in tensors[:BATCH]]))
    policies = {
        "AM": ("AugMix", {"severity": 1, "all_ops": False}, None),
        "RA": ("RandAugment", {}, partial(kornia.auto.RandAugment, n=2, m=9)),
        "TA": ("TrivialAugmentWide", {}, kornia.auto.TrivialAugment),
    }
    for name, (title, options, in_kornia) in policies.items():
        old, new = getattr(transforms, title)(**options), getattr(v2, title)(**options)
        contenders = {
            "torchvision on Pillow": one_by_one(pillows, default_augmentation(SIZE), old, to_tensor),
            "torchvision v2 on tensors": one_by_one(tensors, *default(v2), new, to_float),
        }
        if in_kornia:
            network = torch.nn.Sequential(*default(kornia, p=1), in_kornia())
            contenders["kornia"] = torch.no_grad()(lambda network=network: len(network(floats)))
        compare(f"{title}, decoded", contenders | {"pmdg": paired(PseudoDomains(name), arrays)}, seconds)


def time_against_training(arrays: list[np.ndarray], seconds: float) -> None:
    rates = median_rates({name: paired(PseudoDomains(name), arrays) for name in WEIGHT_FREE}, seconds)
    tune_process()
    step = bare_step("resnet18.tv_in1k")
    (training,) = median_rates({"ResNet-18": lambda: step() or 96}, seconds).values()
    print(f"\nWith the default augmentation, against ResNet-18's training step at {training:.1f} images/s")
    for name, rate in rates.items():
        print(f"  {name:10} {rate:8,.0f} images/s {training / rate:6.1%} of a step")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each row")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    random.seed(0)
    paths = random.choices(list(find_images([arguments.folder])), k=512)
    arrays = [read_image(path) for path in paths]
    time_org_im_im(paths, arrays, arguments.seconds)
    time_default_augmentation(arrays, arguments.seconds)
    time_policies(arrays, arguments.seconds)
    time_against_training(arrays, arguments.seconds / 2)


if __name__ == "__main__":
    main()
