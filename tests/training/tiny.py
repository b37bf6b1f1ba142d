"""Settings for runs that take a second, and ways to compare and start them."""

import sys

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from pmdg.data import load_splits
from pmdg.recipes import make_request
from pmdg.runtime.device import choose_device, uses_bfloat16
from pmdg.runtime.ranks import Ranks
from pmdg.training.plan import resolve
from pmdg.training.trainer import Trainer
from pmdg.training.work import Work

TINY = {
    "source": "studio",
    "backbone": "test_resnet",
    "pretrained": False,
    "image_size": 32,
    "flip": True,
    "hue_jitter": True,
    "page": False,
    "steps": 12,
    "eval_every": 4,
    "batch_size": 4,
    "hp": {"lr": 0.003},
    "device": "cpu",
}
VIT = {"page": False, "backbone": "test_vit", "image_size": 32, "device": "cpu", "precision": "fp32"}
HEAD = VIT | {"fine_tune": False, "rich_features": True}
PMDG = [sys.executable, "-m", "pmdg"]


def work_for(data, ranks=None, recipe=None, **options):
    request = make_request(recipe, data=data, **options)
    splits = load_splits(request.config())
    return Work(resolve(request, splits), splits, choose_device(request.config().device), ranks or Ranks())


def trainer_for(data, ranks=None, **options):
    device = choose_device((TINY | options)["device"])
    precision = "bf16" if uses_bfloat16(options.get("precision", "auto"), device) else "fp32"
    return Trainer(work_for(data, ranks, **TINY | options | {"precision": precision}))


def flags(options):
    words = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool) and name not in ("flip", "hue_jitter", "fine_tune"):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, dict):
            words += [word for key, item in value.items() for word in (f"--{flag}.{key}", str(item))]
        elif value is not None:
            words += [f"--{flag}", str(value)]
    return words


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same_run(run, other):
    assert run.metrics_path.read_bytes() == other.metrics_path.read_bytes()
    assert run.model_path.read_bytes() == other.model_path.read_bytes()


def assert_close_weights(run, other, tolerance):
    torch.testing.assert_close(load_file(run.model_path), load_file(other.model_path), atol=tolerance, rtol=0)


def tinted(folder, tints, count=20, seed=0):
    rng = np.random.default_rng(seed)
    for name, tint in tints.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = np.kron(rng.normal(tint, 25, (8, 8, 3)), np.ones((4, 4, 1)))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


HUES = {"red": (160, 100, 100), "green": (100, 160, 100), "blue": (100, 100, 160)}
